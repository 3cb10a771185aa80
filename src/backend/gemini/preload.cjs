// Loaded into gemini's node through NODE_OPTIONS. It gives the agent's commands the user's own
// options back, and turns on the compile cache (node 22.8 and later) for this process alone.
const options = process.env.UNDERSTUDY_NODE_OPTIONS;
if (options !== undefined) {
  delete process.env.UNDERSTUDY_NODE_OPTIONS;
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

// gemini's search tool starts ripgrep, `git grep` or grep, and none of them knows a secret file.
const exclusions = (process.env.UNDERSTUDY_SEARCH_EXCLUSIONS ?? "").split(" ").filter(Boolean);
delete process.env.UNDERSTUDY_SEARCH_EXCLUSIONS;
if (exclusions.length > 0) {
  const processes = require("node:child_process");
  const { basename } = require("node:path");
  const patterns = exclusions.map((exclusion) => exclusion.slice(1));
  const narrowed = (program, args) => {
    if (/^rg\b/.test(program) && args[0] === "--json") {
      return [...args.slice(0, -1), ...exclusions.map((glob) => `--glob=${glob}`), args.at(-1)];
    }
    if (program === "git" && args[0] === "grep") {
      const paths = patterns.flatMap((pattern) => [pattern, `${pattern}/**`]);
      return [...args, ...(args.includes("--") ? [] : ["--"]), ...paths.map((path) => `:(exclude,glob)${path}`)];
    }
    if (program === "grep" && args[0] === "-r") {
      const names = patterns.map((pattern) => basename(pattern)).filter((name) => !/^\*+$/.test(name));
      return [...args, ...names.flatMap((name) => [`--exclude=${name}`, `--exclude-dir=${name}`])];
    }
    return args;
  };
  const spawn = processes.spawn;
  processes.spawn = (program, args, ...rest) =>
    spawn(program, Array.isArray(args) ? narrowed(basename(program, ".exe"), args) : args, ...rest);
  require("node:module").syncBuiltinESMExports();
}
