//! A call that is allowed runs outside, and its neighbours do not.

use crate::*;

/// `./out.sh NAME` writes in the home folder, which works only outside.
fn rig(config: &str) -> Rig {
    let rig = Rig::new().with_config(config);
    for name in ["out.sh", "in.sh"] {
        rig.write(name, "#!/bin/sh\necho \"$UNDERSTUDY_SANDBOX$DB $(basename $PWD) $(cat)\" > ~/$1 || exit 9\necho made > $1; exit ${2:-0}\n");
        understudy::files::set_mode(&rig.work.join(name), 0o755).unwrap();
    }
    rig.write("sub/keep", "");
    rig
}

fn in_home(rig: &Rig, name: &str) -> Option<String> {
    std::fs::read_to_string(rig.home.join(name)).ok()
}

#[test]
fn an_allowed_call_has_its_streams_folder_variables_and_exit_code_and_its_neighbours_stay_inside() {
    let rig = rig("allow_commands = ['./out.sh', '../out.sh', 'DB=']");
    let (reply, [told, _]) = rig.run([
        "./in.sh a 2>&-; echo piped | DB=db ./out.sh b 4; echo code $?; ./in.sh c 2>&-; true",
        "cd sub && env ../out.sh d && cd .. && sh -c './in.sh e 2>&-; true'",
    ]);
    assert_holds(&told, "code 4");
    let found = ["a", "b", "c", "d", "e"].map(|name| in_home(&rig, name));
    assert_eq!(found, [None, Some("db work piped\n".into()), None, Some(" sub \n".into()), None]);
    assert_has(&rig.undo(&reply), json!({"restored": ["b", "sub/d"]}));
}

#[test]
fn a_script_cannot_use_the_way_out_for_other_words_or_in_a_later_command() {
    let rig = rig("allow_commands = ['./out.sh']");
    let borrow = rig.script("set -- $1; while [ $1 != __outside ]; do program=$1; shift; done; eval $program $1 $2 ./out.sh b; true");
    let (_, [told, _]) = rig
        .run([&format!("./out.sh a; {borrow} \"$(declare -f ./out.sh)\""), &rig.script("./out.sh a2; true")]);
    assert_holds(&told, "cannot create");
    assert_eq!(["a", "b", "a2"].map(|name| in_home(&rig, name).is_some()), [true, false, false]);
}

#[test]
fn stopping_a_turn_ends_a_call_that_runs_outside() {
    let (rig, gate) = (rig("allow_commands = ['fake_cli']"), Gate::new());
    let mut server = rig.server();
    let call = server.begin("run_agent", task(&[&gate.command()]));
    let visitor = gate.arrival();
    server.cancel(call);
    visitor.assert_dies();
}

#[test]
fn an_approval_lets_out_only_the_call_that_needed_it() {
    let rig = rig("approvals = 'caller'");
    let mut server = rig.server();
    let asked = server.run(task(&["git tag v1 && ./in.sh a 2>&-; true"]));
    let reply = server.call("answer_session", json!({"session_id": asked.id(), "allow": true}));
    assert_has(&reply, json!({"status": "success"}));
    assert_eq!((rig.git("tag").as_str(), in_home(&rig, "a")), ("v1\n", None));
}

#[test]
fn a_command_that_a_limit_stopped_can_be_repeated_to_ask_for_approval() {
    let rig = rig("approvals = 'caller'");
    let mut server = rig.server();
    let asked = server.run(task(&["./in.sh a", "./in.sh a"]));
    assert_says(&asked["question"], "outside the sandbox: ./in.sh a");
    assert_holds(&rig.told()[0], "run it again unchanged");
    let reply = server.call("answer_session", json!({"session_id": asked.id(), "allow": true}));
    assert_has(&reply, json!({"status": "success", "denied": null}));
    assert!(in_home(&rig, "a").is_some());
}

#[test]
fn a_rule_covers_a_call_whose_words_or_folder_the_shell_computes_once_they_are_known() {
    let rig = rig("allow_commands = ['git tag', './out.sh']");
    let (reply, _) = rig.run([
        "git tag v$(echo 1)",
        "for name in $(echo v2); do git tag $name; done",
        r#"cd sub && cd "$(git rev-parse --show-toplevel)" && git tag v3"#,
        r#"git -C "$PWD" tag v4"#,
    ]);
    assert_has(&reply, json!({"status": "success"}));
    assert_eq!(rig.git("tag"), "v1\nv2\nv3\nv4\n");

    let (reply, _) = rig.run(["./out.sh a 0 $(echo /etc/passwd)", r#"git -C "$PWD" branch b"#]);
    assert_eq!((in_home(&rig, "a"), rig.git("branch --list b")), (None, String::new()));
    assert!(!reply.value.to_string().contains("understudy allow ./out.sh`"), "{}", reply.value);
}
