"""Lists the functions that are tools, and intercepts them.

`declare` is `replay.tool`. `listing` turns `tools=` into `Listed` tools, for which `locate` finds each
function. While a run lasts, `interception` catches their calls, `listed` reads each call, and `delivery`
carries out what the run decided. `elsewhere` follows a tool into copies of its file and other processes.
"""
