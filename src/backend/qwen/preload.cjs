// qwen says nothing when it asks its model again. So each request, and each failure of one, goes out among its own
// messages.
{
  const channels = require("node:diagnostics_channel");
  const write = process.stdout.write.bind(process.stdout);
  const isToModel = ({ method, path }) => method === "POST" && /completions|responses|messages|GenerateContent/.test(path);
  const tell = (channel, describe) =>
    channels.subscribe(`undici:request:${channel}`, (message) => {
      const params = isToModel(message.request) && describe(message);
      if (params) write(`${JSON.stringify({ jsonrpc: "2.0", method: "_understudy/model", params })}\n`);
    });

  tell("create", ({ request }) => ({ event: "request", bytes: request.contentLength }));
  tell("headers", ({ response }) => response.statusCode >= 400 && { event: "status", status: response.statusCode });
  tell("error", ({ error }) => error.name !== "AbortError" && { event: "error", message: String(error.message || error.code) });
}
