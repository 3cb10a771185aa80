// A plugin that has claude ask us before each model request of a prompt but the first.
export function register(on) {
  on("turn.step", async function* ($, step, next) {
    // If the budget is spent, this gets no answer, and the turn is stopped.
    if (step.index > 0) await $.mcp.call("understudy-budget", "may_request", {});
    return yield* next(step);
  });
}
