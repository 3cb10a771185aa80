// Loaded into a CLI's node through NODE_OPTIONS. Its search tool starts ripgrep, `git grep` or grep, and none of
// them knows a secret file. The processes that it starts get the user's own options back, unless they are the CLI.
{
  const { ChildProcess } = require("node:child_process");
  const { basename } = require("node:path");
  const exclusions = (process.env.UNDERSTUDY_SEARCH_EXCLUSIONS ?? "").split(" ").filter(Boolean);
  const usersOptions = process.env.UNDERSTUDY_NODE_OPTIONS;
  // To git, a leading slash would mean a path outside the repository.
  const patterns = exclusions.map((exclusion) => exclusion.replace(/^!\/?/, ""));
  // These start at the top of the repository. ripgrep has them in its config file.
  const denied = JSON.parse(process.env.UNDERSTUDY_SEARCH_DENIED ?? "[]");

  const excluding = (globs, magic) => globs.flatMap((glob) => [glob, `${glob}/**`]).map((path) => `:(${magic})${path}`);
  const narrowed = (program, args) => {
    if (/^rg\b/.test(program) && args[0] === "--json") {
      return [...args.slice(0, -1), ...exclusions.map((glob) => `--glob=${glob}`), args.at(-1)];
    }
    if (program === "git" && args.includes("grep") && args.includes("--untracked")) {
      const paths = [...excluding(patterns, "exclude,glob"), ...excluding(denied, "exclude,glob,top")];
      return [...args, ...(args.includes("--") ? [] : ["--"]), ...paths];
    }
    if (program === "grep" && args[0] === "-r") {
      const names = [...patterns, ...denied.map((glob) => glob.replace(/\/\*$/, ""))]
        .map((glob) => basename(glob))
        .filter((name) => !/^\*+$/.test(name));
      return [...args, ...names.flatMap((name) => [`--exclude=${name}`, `--exclude-dir=${name}`])];
    }
    return args;
  };

  const isOurs = (pair) =>
    /^UNDERSTUDY_(SEARCH_EXCLUSIONS|SEARCH_DENIED|NODE_OPTIONS)=/.test(pair) || pair === `NODE_OPTIONS=${ourOptions}`;
  const ourOptions = process.env.NODE_OPTIONS;
  const spawn = ChildProcess.prototype.spawn;
  ChildProcess.prototype.spawn = function (options) {
    const isRelaunch = options.file === process.execPath && options.args.includes(process.argv[1]);
    if (isRelaunch) return spawn.call(this, options);
    const [name, ...args] = options.args;
    const hadOurOptions = options.envPairs.includes(`NODE_OPTIONS=${ourOptions}`);
    const envPairs = options.envPairs.filter((pair) => !isOurs(pair));
    if (hadOurOptions && usersOptions) envPairs.push(`NODE_OPTIONS=${usersOptions}`);
    return spawn.call(this, { ...options, args: [name, ...narrowed(basename(options.file, ".exe"), args)], envPairs });
  };
}
