-- Takes the journal's key, then how long an entry may wait and the items. Gives what lib/journal.lua does.
return require('journal').add_to_journal(KEYS[1], ARGV[1], {unpack(ARGV, 2)})
