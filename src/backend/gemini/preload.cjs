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

  // gemini does not pass on why a reply ended. Each of its ways to reach a model parses the pieces of a reply here.
  const [parse, write] = [JSON.parse, process.stdout.write.bind(process.stdout)];
  let isUnderWay = false;
  JSON.parse = (text, reviver) => {
    const value = parse(text, reviver);
    const piece = value?.response ?? value;
    const candidate = piece?.candidates?.[0];
    const hasBegun = !isUnderWay && candidate?.content?.parts?.some?.((part) => part.text);
    if (candidate?.finishReason || hasBegun) {
      isUnderWay = !candidate.finishReason;
      const params = { reason: candidate.finishReason ?? "NOT_YET", usage: piece.usageMetadata };
      write(`${JSON.stringify({ jsonrpc: "2.0", method: "_understudy/finish", params })}\n`);
    }
    return value;
  };

  const modules = require("node:module");
  modules.enableCompileCache?.(require("node:path").join(__dirname, "compiled"));
  // Node saves the cache on a clean exit, which a process that is stopped never has.
  process.stdin.once("end", () => modules.flushCompileCache?.());
}
