//! What the built-in agent itself costs: time for a step, `search` beside `rg`, and memory.
//!
//! `cargo bench --bench openai`

#[path = "../tests/support/mod.rs"]
mod support;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use support::model::Response;
use support::{Model, Sandbox, Value, json, sandbox};

const FILES: usize = 50_000;
const ROUNDS: usize = 9;
const LINE: &str = "    let total = items.iter().map(|item| item.price).sum::<u64>();\n";

fn main() {
    println!("| Measure | Result | Target |\n|---|---|---|");
    for (size, lines) in [("1 kB", 15), ("32 kB", 15_000)] {
        let sandbox = Sandbox::bare();
        sandbox.write("file.rs", LINE.repeat(lines));
        let input = move |step| json!({"path": "file.rs", "end_line": lines + step});
        let run = Run::of(sandbox, "safe-edit", 100, "read_file", input);
        let (step, cpu) = (milliseconds(run.step), milliseconds(run.cpu / 100));
        println!(
            "| A step that reads {size}, median of 100 | {step} ({cpu} of the worker's CPU) | under 2 ms |"
        );
        if let Some(peak) = run.peak_kb {
            println!("| The worker's peak memory after them | {:.1} MB | under 40 MB |", peak / 1000.0);
        }
    }
    search();
}

fn search() {
    let sandbox = Sandbox::bare();
    for number in 0..FILES {
        let rare = if number % 1000 == 0 { "fn needle_7() {}\n" } else { "" };
        sandbox.write(&format!("src/{}/{}/{number}.rs", number / 1000, number / 25), LINE.repeat(60) + rare);
    }
    let query = r"fn needle_\d+";
    let rg = which::which("rg").ok().map(|rg| {
        median((0..ROUNDS).map(|_| {
            let started = Instant::now();
            let output = sandbox.command(&rg).args(["-n", query, "."]).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stdout).lines().count(), FILES / 1000);
            started.elapsed()
        }))
    });
    let input = move |step| json!({"query": format!("{query}(?:x{step})?")});
    let run = Run::of(sandbox, "read-only", ROUNDS, "search", input);
    assert_eq!(run.last_output.lines().count(), FILES / 1000);
    let beside = rg.map_or("`rg` was not found".to_owned(), |rg| {
        format!("{:.2} times `rg`, at {}", run.step.div_duration_f64(rg), milliseconds(rg))
    });
    let time = milliseconds(run.step);
    println!(
        "| `search` in {FILES} files of 4 kB, median of {ROUNDS} | {time} ({beside}) | within 1.5 times |"
    );
}

/// A turn in which the model does the same work at each step. Its calls differ, or the agent would end the loop.
struct Run {
    /// From one reply to the next request. It includes the scripted model's parsing of that request.
    step: Duration,
    /// For the whole turn, its start included.
    cpu: Duration,
    /// Only Linux tells.
    peak_kb: Option<f64>,
    last_output: String,
}

impl Run {
    fn of(
        sandbox: Sandbox,
        level: &str,
        steps: usize,
        tool: &'static str,
        input: impl Fn(usize) -> Value + Send + Sync + 'static,
    ) -> Self {
        let arrivals = Arc::new(Mutex::new(Vec::new()));
        let noted = arrivals.clone();
        let model = Model::answering(move |_| {
            let mut noted = noted.lock().unwrap();
            noted.push(Instant::now());
            let call =
                json!({"index": 0, "function": {"name": tool, "arguments": input(noted.len()).to_string()}});
            let delta =
                if noted.len() > steps { json!({"content": "done"}) } else { json!({"tool_calls": [call]}) };
            Response::events(&[
                json!({"choices": [{"delta": delta, "finish_reason": "stop"}]}),
                json!("[DONE]"),
            ])
        });
        let sandbox = sandbox.with("OPENAI_BASE_URL", &model.url);
        let mut server = sandbox.server();
        assert_eq!(server.run(json!({"prompt": "go", "permission": level}))["status"], "success");

        let worker = sandbox.workers()[0];
        let status = std::fs::read_to_string(format!("/proc/{worker}/status")).unwrap_or_default();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        let request = model.requests().pop().unwrap();
        let last = request.body["messages"].as_array().and_then(|messages| messages.last()).unwrap();
        let arrivals = arrivals.lock().unwrap();
        Self {
            step: median(arrivals.windows(2).map(|pair| pair[1] - pair[0])),
            cpu: Duration::from_millis(
                sandbox::with_process(worker, |it| it.accumulated_cpu_time()).unwrap(),
            ),
            peak_kb: peak.and_then(|number| number.parse().ok()),
            last_output: last["content"].as_str().unwrap().to_owned(),
        }
    }
}

fn median(times: impl Iterator<Item = Duration>) -> Duration {
    let mut times = Vec::from_iter(times);
    times.sort();
    times[times.len() / 2]
}

fn milliseconds(time: Duration) -> String {
    format!("{:.2} ms", time.as_secs_f64() * 1000.0)
}
