// Loaded into gemini's node through NODE_OPTIONS. It gives the agent's commands the user's own options back, even
// those that run in a terminal, and turns on the compile cache (node 22.8 and later) for this process alone.
const options = process.env.UNDERSTUDY_NODE_OPTIONS;
if (options !== undefined) {
  delete process.env.UNDERSTUDY_NODE_OPTIONS;
  delete process.env.UNDERSTUDY_SEARCH_EXCLUSIONS;
  delete process.env.UNDERSTUDY_SEARCH_DENIED;
  if (options) process.env.NODE_OPTIONS = options;
  else delete process.env.NODE_OPTIONS;

  // gemini has decided not to start again by the time it reads its input.
  process.env.GEMINI_CLI_NO_RELAUNCH = "true";
  process.stdin.once("resume", () => delete process.env.GEMINI_CLI_NO_RELAUNCH);

  const write = process.stdout.write.bind(process.stdout);
  const tell = (method, params) => write(`${JSON.stringify({ jsonrpc: "2.0", method, params })}\n`);

  // gemini does not pass on why a reply ended, nor every call. Each of its ways to reach a model parses a reply here.
  const parse = JSON.parse;
  let isUnderWay = false;
  JSON.parse = (text, reviver) => {
    const value = parse(text, reviver);
    const piece = value?.response ?? value;
    const candidate = piece?.candidates?.[0];
    if (candidate?.content?.parts?.some?.((part) => part.functionCall)) tell("_understudy/call", {});
    const hasText = candidate?.content?.parts?.some?.((part) => part.text);
    if (candidate?.finishReason || (hasText && (!isUnderWay || piece.usageMetadata))) {
      isUnderWay = !candidate.finishReason;
      tell("_understudy/finish", { reason: candidate.finishReason, usage: piece.usageMetadata });
    }
    return value;
  };

  // Nor does it pass on what a hook has decided. A hook is told its event in the first write to its input.
  const { ChildProcess } = require("node:child_process");
  const spawn = ChildProcess.prototype.spawn;
  ChildProcess.prototype.spawn = function (options) {
    const result = spawn.call(this, options);
    const mayBeHook = options.envPairs.some((pair) => pair.startsWith("GEMINI_PLANS_DIR="));
    if (mayBeHook && this.stdin) watchHook(this);
    return result;
  };
  const watchHook = (child) => {
    const writeInput = child.stdin.write;
    child.stdin.write = (input, ...rest) => {
      child.stdin.write = writeInput;
      const event = /"hook_event_name":"(BeforeAgent|AfterAgent)"/.exec(input)?.[1];
      if (event) {
        const printed = { stdout: "", stderr: "" };
        for (const name in printed) child[name].on("data", (data) => (printed[name] += data));
        child.prependListener("close", (code) => tell("_understudy/hook", { event, code, ...printed }));
      }
      return child.stdin.write(input, ...rest);
    };
  };

  const modules = require("node:module");
  modules.enableCompileCache?.(require("node:path").join(__dirname, "compiled"));
  // Node saves the cache on a clean exit, which a process that is stopped never has.
  process.stdin.once("end", () => modules.flushCompileCache?.());
}
