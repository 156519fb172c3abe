-- Adds notes to the journal's head. Takes its key and guard (keys.py), then the notes. Gives nothing.
require('journal').add_to_journal(KEYS[1], ARGV, false)
