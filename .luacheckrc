-- Redis runs Lua 5.1, and gives scripts these globals. `require` is supplied by state/velocheck_state/scripts.py.
std = "lua51"
read_globals = {"ARGV", "KEYS", "bit", "cmsgpack", "redis", "struct"}
max_line_length = 120
