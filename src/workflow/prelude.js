// What a workflow's script can use. It reaches nothing but `outbox`, which the run empties whenever the script has to wait.
(total, backends) => {
  const MAX_ITEMS = 4096;
  const { parse, stringify } = JSON;
  const outbox = [];
  const waiting = new Map();
  const refusals = new WeakMap();
  const unhandled = new Map();
  let calls = 0;
  let spent = 0;
  let currentPhase;

  // A text that is cut in the middle of an emoji is no valid JSON.
  const asJson = (value) => stringify(value, (_, part) => (typeof part === "string" ? part.toWellFormed() : part));
  const asText = (value) => (typeof value === "object" && !(value instanceof Error) ? asJson(value) : String(value));
  const send = (message) => void outbox.push(asJson(message));
  const describe = (error) => ({
    text: error?.name === "Error" ? String(error.message) : asText(error),
    stack: String(error?.stack ?? ""),
    call: refusals.get(error),
  });

  const ask = (request, within) =>
    new Promise((resolve, reject) => {
      const id = ++calls;
      send({ type: "call", id, phase: currentPhase, within, request });
      // It is made now, so that it names the line of the call.
      waiting.set(id, { resolve, reject, error: new Error() });
    });

  const orNull = async (work) => {
    try {
      return await work();
    } catch (error) {
      send({ type: "dropped", error: describe(error) });
      return null;
    }
  };

  const listOf = (items, name) => {
    if (!Array.isArray(items)) throw new TypeError(`${name}() takes an array first, and got ${typeof items}`);
    if (items.length > MAX_ITEMS) throw new RangeError(`${name}() takes at most ${MAX_ITEMS} items, and got ${items.length}`);
    return items;
  };

  const log = (...parts) => send({ type: "log", text: parts.map(asText).join(" ") });

  // The functions that make calls. A nested workflow has its own, so that its calls are held to its limits.
  const callsWithin = (within) => ({
    agent: (prompt, options) => ask({ kind: "agent", prompt, options }, within),
    run: Object.assign((task) => ask({ kind: "run", task }, within), { backends: parse(backends) }),
    apply: (result, options) => ask({ kind: "apply", session: result?.session_id ?? result, paths: options?.paths }, within),
    workflow: async (name, args) => {
      if (within) throw new Error("workflow() goes only one level deep");
      const [id, body, checkedArgs] = await ask({ kind: "workflow", name, args });
      return body(checkedArgs, callsWithin(id))();
    },
  });

  Object.defineProperty(globalThis, "__noteRejection", {
    value: (promise, error, isHandled) => void (isHandled ? unhandled.delete(promise) : unhandled.set(promise, error)),
  });
  Object.assign(globalThis, {
    log,
    parallel: async (works) =>
      Promise.all(listOf(works, "parallel").map((work) => orNull(typeof work === "function" ? work : () => work))),
    pipeline: async (items, ...stages) => {
      const pass = async (item, index) => {
        let value = await item;
        for (const stage of stages) value = await stage(value, item, index);
        return value;
      };
      return Promise.all(listOf(items, "pipeline").map((item, index) => orNull(() => pass(item, index))));
    },
    phase: (title) => {
      currentPhase = String(title);
      send({ type: "phase", title: currentPhase });
    },
    budget: Object.freeze({
      total: total ?? null,
      spent: () => spent,
      remaining: () => Math.max(0, (total ?? Infinity) - spent),
    }),
    console: { log, info: log, warn: log, error: log, debug: log },
    structuredClone: (value) => (value === undefined ? value : parse(stringify(value))),
  });

  const unrepeatable = (what) => () => {
    throw new Error(`${what} is not available, because a resumed run must make the same calls. Pass the value in args`);
  };
  Math.random = unrepeatable("Math.random()");
  Date.now = unrepeatable("Date.now()");
  globalThis.Date = new Proxy(Date, {
    apply: unrepeatable("Date()"),
    construct: (date, parts) => (parts.length > 0 ? new date(...parts) : unrepeatable("new Date()")()),
  });
  delete globalThis.performance;

  const take = (id) => {
    const call = waiting.get(id);
    waiting.delete(id);
    return call;
  };
  const parseIfAny = (json) => (json === undefined ? json : parse(json));

  return {
    start: (body, args) => {
      const finish = async () => send({ type: "returned", json: asJson(await body(parseIfAny(args), callsWithin())()) ?? "null" });
      finish().catch((error) => send({ type: "threw", error: describe(error) }));
    },
    resolve: (id, json) => take(id).resolve(parse(json)),
    resolveWorkflow: (id, body, args) => take(id).resolve([id, body, parseIfAny(args)]),
    reject: (id, message) => {
      const { reject, error } = take(id);
      error.message = message;
      refusals.set(error, id);
      reject(error);
    },
    throwUnhandled: () => unhandled.size > 0 ? send({ type: "threw", error: describe([...unhandled.values()][0]) }) : undefined,
    setSpent: (tokens) => void (spent = tokens),
    takeMessages: () => outbox.splice(0),
  };
};
