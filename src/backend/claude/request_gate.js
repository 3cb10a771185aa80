// A plugin that has claude ask us before a model request that it makes of its own accord, as after an empty reply or at
// the limit on output. After a reply with calls, a hook of ours holds it already.
export function register(on) {
  let hadCalls = false;
  on("turn.step", async function* ($, step, next) {
    // If the budget is spent, this gets no answer, and the turn is stopped.
    if (step.index > 0 && !hadCalls) await $.mcp.call("understudy-budget", "may_request", {});
    hadCalls = false;
    const reply = yield* next(step);
    hadCalls = reply.toolUses.length > 0 && reply.stopReason === "tool_use";
    return reply;
  });
}
