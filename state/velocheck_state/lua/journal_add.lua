-- Takes the journal's key, then the other arguments of `add_to_journal` in lib/journal.lua. Gives nothing.
require('journal').add_to_journal(KEYS[1], ARGV[1], ARGV[2], {unpack(ARGV, 3)})
