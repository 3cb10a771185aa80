//! What is sent to the stdin of `understudy run`.

use std::io::Write;
use std::process::Stdio;

use crate::support::sandbox::Ran;
use crate::*;

fn run_with(sandbox: &Sandbox, args: &[&str], input: &[u8]) -> Ran {
    let mut command = sandbox.understudy(args);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).ok();
    child.wait_with_output().unwrap().into()
}

#[test]
fn piped_input_is_handed_over_as_data_in_whatever_form_it_comes() {
    let utf16: Vec<u8> = "\u{feff}panic at wick.rs".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (args, input) in [
        (&["run", "Why?"][..], &b"panic at wick.rs\r\n"[..]),
        (&["run", "Why?"], b"\xe9t\xe9: panic at wick.rs"),
        (&["run", "--file", "-", "Why?"], &utf16),
    ] {
        let sandbox = Sandbox::new();
        assert_eq!(run_with(&sandbox, args, input).code, Some(0));
        ["<file name=\"stdin\">", "panic at wick.rs", "</file>\n\nWhy?"]
            .iter()
            .for_each(|part| assert_says(&last_prompt(&sandbox), part));
    }
}

#[test]
fn empty_input_adds_nothing_and_input_that_is_not_text_or_too_long_is_refused() {
    let sandbox = Sandbox::new();
    run_with(&sandbox, &["run", "Why?"], b"\n");
    assert_eq!(last_prompt(&sandbox), "Why?");
    assert_holds(&run_with(&sandbox, &["run", "Why?"], b"\x7fELF\0\0").stderr, "not text");
    assert_holds(&run_with(&sandbox, &["run", "Why?"], &vec![b'x'; 5 << 20]).stderr, "over the limit");
    assert_eq!(logged(&sandbox, "prompt").len(), 1);
}

#[test]
fn a_script_that_leaves_stdin_open_is_told_and_does_not_hang() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.understudy(&["run", "hi"]);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _open = child.stdin.take();
    let ran = Ran::from(child.wait_with_output().unwrap());
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(0), "pong\n"));
    assert_holds(&ran.stderr, "Nothing came on stdin");
}

#[cfg(target_os = "linux")]
#[test]
fn the_first_command_of_a_pipeline_is_waited_for_however_slow_it_is() {
    use std::io::{BufRead, BufReader};
    let (sandbox, gate) = (Sandbox::new(), Gate::new());
    let mut shell = sandbox.command("sh");
    shell
        .args(["-c", &format!("({}; echo late log) | \"$0\" run Why?", gate.command())])
        .arg(&sandbox.binary);
    let mut shell = shell.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut screen = BufReader::new(shell.stderr.take().unwrap()).lines();
    assert_holds(&screen.next().unwrap().unwrap(), "waiting for the input");
    gate.arrival().release();
    assert!(shell.wait().unwrap().success());
    assert_says(&last_prompt(&sandbox), "late log");
}
