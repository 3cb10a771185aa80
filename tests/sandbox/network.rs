//! The proxy, and Unix sockets. Every host's name leads to a registry of the test's own.

use std::os::unix::net::UnixListener;

use crate::*;

fn with_registry(mut rig: Rig) -> (Rig, Registry) {
    rig.write_home("served/page", "served\n");
    let registry = Registry::serving(rig.home.join("served"));
    registry.stand_in_for_the_network(&mut rig.sandbox);
    (rig, registry)
}

#[test]
fn the_proxy_serves_the_usual_registries_the_users_own_and_allow_hosts() {
    let rig = Rig::new()
        .with_config("allow_hosts = ['*.listed.test']")
        .with("PIP_INDEX_URL", "http://me:pw@pip.test/simple");
    let (rig, _registry) = with_registry(rig);
    rig.write_home(".npmrc", "\u{feff}; mine\r\n@acme:registry = \"http://npm.test:8080/\"\r\n");
    rig.write_home(".cargo/config.toml", "[registries.work]\nindex = 'sparse+http://cargo.test/index/'\n");
    let hosts =
        ["registry.npmjs.org:80", "a.listed.test:81", "pip.test:80", "npm.test:8080", "cargo.test:80"];
    let lines = hosts.map(|host| {
        format!("fake_cli probe get http://{host}/page; fake_cli probe tunnel http://{host}/page\n")
    });
    let (reply, told) = rig.run_script(&lines.concat());
    assert_eq!(told, format!("Exit code 0.\n{}", "served\n".repeat(10)));
    assert_has(&reply, json!({"status": "success"}));
}

#[test]
fn no_other_host_is_reached_and_a_file_in_the_workspace_opens_none() {
    let (rig, registry) = with_registry(Rig::new());
    rig.write(".npmrc", "registry=http://other.test/\n");
    let direct = format!("fake_cli probe tcp 127.0.0.1:{}", registry.port);
    let commands = [
        "fake_cli probe get http://other.test/page",
        "fake_cli probe tunnel http://other.test:443/page",
        &direct,
    ];
    let (reply, told) = rig.run(commands);
    assert!(
        told.iter().all(|told| told.starts_with("Exit code 1.")) && !registry.was_asked_as("other.test"),
        "{told:?}"
    );
    assert_says(&reply["denied"], "may not reach other.test:443");
    assert_says(&reply["next"], r#""other.test" to allow_hosts"#);
    let (reply, _) = rig.with_config("network = true").run(commands);
    assert_has(&reply, json!({"status": "success"}));
    assert!(registry.was_asked_as("other.test"));
}

#[test]
fn a_command_reaches_its_own_sockets_and_a_databases_but_no_other_services() {
    let rig = Rig::new().with_config("network = true");
    let _services =
        ["docker.sock", ".s.PGSQL.5432"].map(|name| UnixListener::bind(rig.root.join(name)).unwrap());
    let own = "fake_cli probe own-unix $TMPDIR/s && fake_cli probe own-unix s && fake_cli probe unix ../.s.PGSQL.5432";
    let (reply, [own, docker]) = rig.run([own, "fake_cli probe unix ../docker.sock"]);
    assert!(own == "Exit code 0.\n" && docker.starts_with("Exit code 1."), "{own}{docker}");
    assert_says(&reply["next"], "understudy allow 'fake_cli probe");
}
