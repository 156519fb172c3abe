-- Takes a key, then the other arguments of `replace` in lib/records.lua, and gives its result.
return require('records').replace(KEYS[1], ARGV[1], ARGV[2], ARGV[3])
