// Loaded into gemini's node through NODE_OPTIONS. It gives the agent's commands the user's own options back, even
// those that run in a terminal, and turns on the compile cache (node 22.8 and later) for this process alone.
const options = process.env.UNDERSTUDY_NODE_OPTIONS;
if (options !== undefined) {
  delete process.env.UNDERSTUDY_NODE_OPTIONS;
  delete process.env.UNDERSTUDY_SEARCH_EXCLUSIONS;
  if (options) process.env.NODE_OPTIONS = options;
  else delete process.env.NODE_OPTIONS;

  // gemini has decided not to start again by the time it reads its input.
  process.env.GEMINI_CLI_NO_RELAUNCH = "true";
  process.stdin.once("resume", () => delete process.env.GEMINI_CLI_NO_RELAUNCH);

  const modules = require("node:module");
  modules.enableCompileCache?.(require("node:path").join(__dirname, "compiled"));
  // Node saves the cache on a clean exit, which a process that is stopped never has.
  process.stdin.once("end", () => modules.flushCompileCache?.());
}
