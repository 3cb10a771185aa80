// qwen says nothing when it asks its model again, or of why a reply ended. So each request, each failure of one and
// each reply's end goes out among its own messages.
{
  const channels = require("node:diagnostics_channel");
  const write = process.stdout.write.bind(process.stdout);
  const tell = (params) => write(`${JSON.stringify({ jsonrpc: "2.0", method: "_understudy/model", params })}\n`);
  const isToModel = ({ method, path }) => method === "POST" && /completions|responses|messages|GenerateContent/.test(path);
  const watch = (channel, describe) =>
    channels.subscribe(`undici:request:${channel}`, (message) => {
      const params = isToModel(message.request) && describe(message);
      if (params) tell(params);
    });

  watch("create", ({ request }) => ({ event: "request", bytes: request.contentLength }));
  watch("headers", ({ response }) => response.statusCode >= 400 && { event: "status", status: response.statusCode });
  watch("error", ({ error }) => error.name !== "AbortError" && { event: "error", message: String(error.message || error.code) });

  // What a piece of a streamed reply holds, in each of the four protocols that qwen speaks.
  const read = (piece) => {
    const [choice, candidate] = [piece?.choices?.[0], piece?.candidates?.[0]];
    if (choice?.delta) return { reason: choice.finish_reason, hasCall: choice.delta.tool_calls?.length > 0 };
    if (candidate) return { reason: candidate.finishReason, hasCall: candidate.content?.parts?.some?.((part) => part.functionCall) };
    if (piece?.type === "message_delta") return { reason: piece.delta?.stop_reason };
    if (piece?.type === "response.output_item.done") return { hasCall: piece.item?.type === "function_call" };
    if (piece?.type === "response.completed") return { reason: "completed" };
    if (piece?.type === "response.incomplete") return { reason: piece.response?.incomplete_details?.reason ?? "incomplete" };
    return {};
  };
  const parse = JSON.parse;
  let hasCalls = false;
  JSON.parse = (text, reviver) => {
    const value = parse(text, reviver);
    const { reason, hasCall } = read(value);
    if (hasCall) hasCalls = true;
    // Of a reply that it asks for again or has continued, qwen reports only the last try's usage.
    const usage = Array.isArray(value?.choices) && !value.choices[0]?.message && value.usage;
    if (usage?.prompt_tokens) {
      const cached = usage.prompt_tokens_details?.cached_tokens;
      tell({ event: "usage", id: String(value.id), input: usage.prompt_tokens, output: usage.completion_tokens, cached });
    }
    if (reason) {
      tell({ event: "finish", reason, has_calls: hasCalls });
      hasCalls = false;
    }
    return value;
  };
}

// As it starts, qwen rewrites a project's settings that are in an older form, and empties those that it cannot read.
// If that fails it goes on with what it has in memory.
{
  const fs = require("node:fs");
  const { resolve } = require("node:path");
  const settings = resolve(".qwen", "settings.json");
  const isUsersOwn = process.cwd() === require("node:os").homedir();
  const refuse = (name, targetAt, target) => {
    const original = fs[name];
    fs[name] = (...args) => {
      if (args[targetAt] === target && !isUsersOwn) throw new Error(`${settings} is left as it is.`);
      return original(...args);
    };
  };
  refuse("writeFileSync", 0, `${settings}.tmp`);
  refuse("copyFileSync", 1, `${settings}.corrupted`);
  require("node:module").syncBuiltinESMExports();
}

// qwen stops reading a command's output as soon as it hears of the exit, and Node may report that with the output still
// in the pipe. So the report waits until Node has read its pipes once more.
require("node:diagnostics_channel").subscribe("child_process", ({ process: child }) => {
  const emit = child.emit.bind(child);
  let exit;
  const reportExit = () => {
    const status = exit;
    exit = undefined;
    if (status) emit("exit", ...status);
  };
  child.emit = (event, ...args) => {
    if (event === "exit") {
      exit = args;
      setImmediate(() => setImmediate(reportExit));
      return true;
    }
    if (event === "close") reportExit();
    return emit(event, ...args);
  };
});
