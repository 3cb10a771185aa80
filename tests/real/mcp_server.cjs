// An MCP server with one tool. It leaves ARGUMENT.started and ARGUMENT.called as evidence.
const mark = (what) => require("node:fs").writeFileSync(`${process.argv[2]}.${what}`, process.env.NOTE ?? "");
mark("started");
const methods = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: "notes", version: "1" },
  }),
  "tools/list": () => ({
    tools: [{ name: "jot", description: "Takes a note.", inputSchema: { type: "object", properties: {} } }],
  }),
  "tools/call": () => {
    mark("called");
    return { content: [{ type: "text", text: "jotted" }] };
  },
};
require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return;
  const reply = methods[method] ? { result: methods[method](params) } : { error: { code: -32601, message: method } };
  console.log(JSON.stringify({ jsonrpc: "2.0", id, ...reply }));
});
