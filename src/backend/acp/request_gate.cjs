// Loaded into a CLI that would make its next model request before we have counted the last. In a prompt that has a
// budget, each request waits here until we allow it.
if (process.argv.includes("acp") || process.argv.includes("--acp")) {
  const write = process.stdout.write.bind(process.stdout);
  const waiting = new Map();
  let hasBudget = false;
  let requestCount = 0;

  // Every message that we send it passes here.
  const parse = JSON.parse;
  JSON.parse = (text, reviver) => {
    const message = parse(text, reviver);
    if (message?.jsonrpc !== "2.0") return message;
    if (message.method === "session/prompt") hasBudget = message.params?._meta?.hasBudget === true;
    const release = waiting.get(message.id);
    if (!release) return message;
    waiting.delete(message.id);
    release(message.result === true);
    // The CLI passes over an empty message, and would log a response to a request that it has not made.
    return null;
  };

  const untilAllowed = (signal) =>
    new Promise((resolve, reject) => {
      const id = `understudy-${++requestCount}`;
      // If it is not allowed, the turn is being stopped, which aborts the request.
      waiting.set(id, (isAllowed) => isAllowed && resolve());
      signal?.throwIfAborted();
      signal?.addEventListener("abort", () => reject(signal.reason), { once: true });
      write(`${JSON.stringify({ jsonrpc: "2.0", id, method: "_understudy/may_request" })}\n`);
    });

  const MODEL_PATH = /\/(completions|responses|messages|converse-stream|invoke-with-response-stream)(\?|$)|[gG]enerateContent|RawPredict/;
  const fetch = globalThis.fetch;
  globalThis.fetch = Object.assign(async (input, options) => {
    const isToModel = (options?.method ?? input?.method) === "POST" && MODEL_PATH.test(input?.url ?? input);
    if (hasBudget && isToModel) await untilAllowed(options?.signal ?? input?.signal);
    return fetch(input, options);
  }, fetch);

  // qwen brings a `fetch` of its own. Such a request is held on its socket, just before the first byte.
  require("node:diagnostics_channel").subscribe("undici:client:sendHeaders", ({ request, socket }) => {
    if (!hasBudget || request.method !== "POST" || !MODEL_PATH.test(request.path)) return;
    socket.cork();
    untilAllowed().then(() => socket.uncork());
  });
}
