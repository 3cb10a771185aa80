//! Running a script on QuickJS. It has no shell, files or network: it makes calls, and is given their results.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use regex::Regex;
use rquickjs::context::EvalOptions;
use rquickjs::function::IntoArgs;
use rquickjs::{CaughtError, Context, Ctx, FromJs, Function, Object, Persistent, Promise, Runtime};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::domain::Failure;
use crate::domain::text::one_line;

const MAX_MEMORY_BYTES: usize = 64 << 20;
/// Well inside the stack of any thread of ours.
const MAX_STACK_BYTES: usize = 768 << 10;
/// How long a script may compute without waiting for a call.
const MAX_STRETCH: Duration = Duration::from_secs(5);
/// The same for reading its `meta`, which listings do.
const MAX_READING: Duration = Duration::from_secs(1);
const PRELUDE: &str = "<prelude>";

static META: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^[ \t]*(export[ \t]+)const[ \t]+meta[ \t]*=").unwrap());

/// The body of an async function. Its lines have the numbers that they have in its file.
#[derive(Debug, Clone)]
pub struct ScriptSource {
    pub name: String,
    pub text: String,
}

pub struct RunningScript {
    /// What the prelude returns. It has to go before the engine does.
    controls: Persistent<Object<'static>>,
    engine: JsEngine,
}

/// What a script has done since it was last run.
#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ScriptMessage {
    Call {
        id: CallId,
        phase: Option<String>,
        /// The call of `workflow()` whose script has made this one.
        within: Option<CallId>,
        request: ScriptRequest,
    },
    Phase {
        title: String,
    },
    Log {
        text: String,
    },
    /// An item of `parallel` or `pipeline` threw, and became `null`.
    Dropped {
        error: Thrown,
    },
    Returned {
        json: String,
    },
    Threw {
        error: Thrown,
    },
}

pub type CallId = u32;

/// The fields are as the script gave them.
#[derive(Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ScriptRequest {
    Agent { prompt: Option<Value>, options: Option<Value> },
    Run { task: Option<Value> },
    Apply { session: Option<Value>, paths: Option<Value> },
    Workflow { name: Option<Value>, args: Option<Value> },
}

impl ScriptRequest {
    /// What to call it if it is refused.
    pub fn label(&self) -> String {
        let (fields, function) = match self {
            Self::Agent { options, .. } => (options.as_ref(), "agent()"),
            Self::Run { task } => (task.as_ref(), "run()"),
            Self::Apply { .. } => (None, "apply()"),
            Self::Workflow { .. } => (None, "workflow()"),
        };
        fields.and_then(|fields| fields["label"].as_str()).unwrap_or(function).to_owned()
    }
}

#[derive(Debug, Deserialize)]
pub struct Thrown {
    text: String,
    stack: String,
    /// The call whose refusal this is.
    pub call: Option<CallId>,
}

pub enum ScriptResponse {
    Value(Value),
    Workflow(ScriptSource, Option<Value>),
    Refusal(String),
}

struct JsEngine {
    context: Context,
    runtime: Runtime,
    deadline: Rc<Cell<Instant>>,
    stop: CancellationToken,
}

impl ScriptSource {
    /// Checks its syntax, and gives its `meta`, which is null if it has none. Nothing after that is run.
    pub fn read_meta(&self) -> Result<Value, Failure> {
        let engine = JsEngine::new(CancellationToken::new())?;
        engine.within(MAX_READING, |ctx| {
            self.compile(ctx)?;
            let Some(found) = META.find(&self.text) else { return Ok(Value::Null) };
            // The comma keeps a line break from ending the statement.
            let returning = Self {
                text: format!("{}return 0,{}", &self.text[..found.start()], &self.text[found.end()..]),
                ..self.clone()
            };
            let meta = returning
                .compile(ctx)?
                .call::<_, Function>(())?
                .call::<_, Promise>(())?
                .finish::<rquickjs::Value>()?;
            let json = ctx.json_stringify(meta)?.map(|json| json.to_string()).transpose()?;
            Ok(json.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default())
        })
    }

    /// The outer function has the globals that differ in a nested workflow, which the script may hide with its own names.
    fn compile<'js>(&self, ctx: &Ctx<'js>) -> rquickjs::Result<Function<'js>> {
        let mut body = self.text.clone();
        if let Some(export) = META.captures(&self.text).and_then(|found| found.get(1)) {
            body.replace_range(export.range(), "");
        }
        evaluate(
            ctx,
            &self.name,
            format!(
                "(function (args, {{ agent, run, apply, workflow }} = {{}}) {{ return async function () {{ {body}\n}} }})"
            ),
        )
    }
}

impl RunningScript {
    /// Runs it until it first has to wait. `stop` breaks off any stretch of it.
    pub fn start(
        source: &ScriptSource,
        args: Option<&Value>,
        budget_tokens: Option<u64>,
        backends: &[String],
        stop: CancellationToken,
    ) -> Result<(Self, Vec<ScriptMessage>), Failure> {
        let engine = JsEngine::new(stop)?;
        let controls = engine.within(MAX_STRETCH, |ctx| {
            let prelude: Function = evaluate(ctx, PRELUDE, include_str!("prelude.js").to_owned())?;
            let controls: Object =
                prelude.call((budget_tokens.map(|tokens| tokens as f64), json!(backends).to_string()))?;
            Ok(Persistent::save(ctx, controls))
        })?;
        engine.runtime.set_host_promise_rejection_tracker(Some(Box::new(
            |ctx, promise, error, is_handled| {
                // Only a script that is out of time or memory fails here, and that ends it anyway.
                let _ = call::<_, ()>(&ctx.globals(), "__noteRejection", (promise, error, is_handled));
            },
        )));
        let script = Self { controls, engine };
        let messages = script.run(|ctx, controls| {
            call(controls, "start", (source.compile(ctx)?, args.map(Value::to_string)))
        })?;
        Ok((script, messages))
    }

    /// Runs it until it has to wait again.
    pub fn respond(
        &self,
        id: CallId,
        response: ScriptResponse,
        spent_tokens: u64,
    ) -> Result<Vec<ScriptMessage>, Failure> {
        self.run(|ctx, controls| {
            call::<_, ()>(controls, "setSpent", (spent_tokens as f64,))?;
            match response {
                ScriptResponse::Value(value) => call(controls, "resolve", (id, value.to_string())),
                ScriptResponse::Refusal(message) => call(controls, "reject", (id, message)),
                ScriptResponse::Workflow(source, args) => call(
                    controls,
                    "resolveWorkflow",
                    (id, source.compile(ctx)?, args.map(|args| args.to_string())),
                ),
            }
        })
    }

    /// The first error that was thrown in work which the script never waited for.
    pub fn unhandled_rejection(&self) -> Result<Option<Thrown>, Failure> {
        Ok(match self.run(|_, controls| call(controls, "throwUnhandled", ()))?.pop() {
            Some(ScriptMessage::Threw { error }) => Some(error),
            _ => None,
        })
    }

    fn run(
        &self,
        begin: impl for<'js> FnOnce(&Ctx<'js>, &Object<'js>) -> rquickjs::Result<()>,
    ) -> Result<Vec<ScriptMessage>, Failure> {
        let messages: Vec<String> = self.engine.within(MAX_STRETCH, |ctx| {
            let controls = self.controls.clone().restore(ctx)?;
            begin(ctx, &controls)?;
            ctx.drain_jobs().map_err(|error| {
                error.into_value(ctx).map_or(rquickjs::Error::Unknown, |thrown| ctx.throw(thrown))
            })?;
            call(&controls, "takeMessages", ())
        })?;
        let unreadable = |error| {
            Failure::failed(format!("The script passed a value that cannot be read: {error}."))
                .and("Make it less deep.")
        };
        messages.iter().map(|json| serde_json::from_str(json).map_err(unreadable)).collect()
    }
}

impl JsEngine {
    fn new(stop: CancellationToken) -> Result<Self, Failure> {
        let broken = |error| Failure::failed(format!("The script engine cannot start: {error}."));
        let runtime = Runtime::new().map_err(broken)?;
        runtime.set_memory_limit(MAX_MEMORY_BYTES);
        runtime.set_max_stack_size(MAX_STACK_BYTES);
        let engine = Self {
            context: Context::full(&runtime).map_err(broken)?,
            runtime,
            deadline: Rc::new(Cell::new(Instant::now())),
            stop,
        };
        let deadline = engine.deadline.clone();
        let stop = engine.stop.clone();
        engine.runtime.set_interrupt_handler(Some(Box::new(move || {
            stop.is_cancelled() || Instant::now() > deadline.get()
        })));
        Ok(engine)
    }

    fn is_interrupted(&self) -> bool {
        self.stop.is_cancelled() || Instant::now() > self.deadline.get()
    }

    fn within<T>(
        &self,
        limit: Duration,
        work: impl for<'js> FnOnce(&Ctx<'js>) -> rquickjs::Result<T>,
    ) -> Result<T, Failure> {
        self.deadline.set(Instant::now() + limit);
        let result = self
            .context
            .with(|ctx| work(&ctx).map_err(|error| Thrown::caught(CaughtError::from_error(&ctx, error))));
        if self.is_interrupted() {
            let cause = format!("The script computed for {} s without waiting for a call.", limit.as_secs());
            return Err(Failure::failed(cause).and("Look for a loop that never ends."));
        }
        result.map_err(|thrown| thrown.failure())
    }
}

impl Thrown {
    fn caught(error: CaughtError) -> Self {
        let (text, stack) = match error {
            CaughtError::Exception(error) => {
                let name = error.get::<_, String>("name").unwrap_or_default();
                (
                    format!("{name}: {}", error.message().unwrap_or_default()),
                    error.stack().unwrap_or_default(),
                )
            }
            CaughtError::Value(value) if value.is_null() => ("null".to_owned(), String::new()),
            other => (other.to_string(), String::new()),
        };
        Self { text, stack, call: None }
    }

    /// Where in a script it was thrown, as in `line 3 of ship`.
    pub fn place(&self) -> Option<String> {
        static FRAME: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?m)(?:\(|^\s*at )([^()\n]+):(\d+):\d+\)?$").unwrap());
        let mut frames = FRAME.captures_iter(&self.stack).map(|found| found.extract());
        frames
            .find(|(_, [file, _])| *file != PRELUDE)
            .map(|(_, [file, line])| format!("line {line} of {file}"))
    }

    pub fn failure(&self) -> Failure {
        // With no room left even for an error, the engine throws null.
        let is_null = self.text == "null";
        if is_null || self.text.contains("out of memory") {
            let other_cause = if is_null { ", or threw null" } else { "" };
            let limit = MAX_MEMORY_BYTES >> 20;
            return Failure::failed(format!(
                "The script passed its limit of {limit} MB of memory{other_cause}."
            ))
            .and("Keep less in it, and hand work over by reference.");
        }
        let text = one_line(&self.text, 2000);
        let text = text.trim_end_matches('.');
        Failure::failed(self.place().map_or(format!("{text}."), |place| format!("{text} ({place}).")))
    }
}

fn evaluate<'js, T: FromJs<'js>>(ctx: &Ctx<'js>, name: &str, text: String) -> rquickjs::Result<T> {
    let mut options = EvalOptions::default();
    options.filename = Some(name.replace(['(', ')', '\n', '\0'], "_"));
    ctx.eval_with_options(text, options)
}

fn call<'js, A: IntoArgs<'js>, T: FromJs<'js>>(
    controls: &Object<'js>,
    name: &str,
    arguments: A,
) -> rquickjs::Result<T> {
    controls.get::<_, Function>(name)?.call(arguments)
}
