//! An ordinary piece of work in a real project, with no configuration, and then its undo.

use crate::rig::*;
use crate::support::*;

conformance!([claude, gemini, codex, opencode, grok, copilot, qwen, openai]: in_a_python_project, in_a_pnpm_workspace);

/// Starts a dev server, as each CLI's model would. The server writes its port to the pipe `ready`.
fn start(rig: &Rig, server: &str) -> Value {
    let command = format!("{server} $TMPDIR/ready");
    match rig.cli {
        Gemini => json!({"tool": "run_shell_command", "input": {"command": command, "is_background": true}}),
        _ => shell(format!("nohup {command} > $TMPDIR/log 2>&1 &")),
    }
}

fn write(rig: &Rig, path: &str, content: &str) -> Value {
    json!({"write": rig.work.join(path), "content": content})
}

fn assert_succeeds_and_is_undone(rig: &Rig, prompt: String, said: &[&str], changed: &[&str]) {
    std::fs::remove_file(rig.home.join(".understudy/config.toml")).unwrap();
    ["add -A", "commit -qm project"].iter().for_each(|args| drop(rig.git(args)));
    let mut server = rig.server();
    let reply = server.run(json!({"prompt": prompt}));
    let told = rig.told();
    assert_eq!(said.iter().filter(|words| !told.contains(*words)).collect::<Vec<_>>(), [&""; 0], "{told}");
    assert!(!told.contains("[understudy]"), "{told}");
    let changes: Vec<_> = changed.iter().map(|path| json!({"path": path})).collect();
    assert_has(&reply, json!({"status": "success", "result": "done", "changes": changes, "notes": null}));

    let undone = server.call("undo_changes", json!({"session_id": reply.id()}));
    assert_has(&undone, json!({"restored": changed, "conflicts": [], "unattributed": []}));
    assert_eq!(rig.git("status --short"), "");
    rig.quit(server);
}

fn in_a_python_project(rig: Rig) {
    let (rig, _registry) = rig.with_registry();
    rig.make_virtual_environment();
    rig.write(".gitignore", ".venv\n__pycache__\n.pytest_cache\n");
    rig.write("requirements.txt", "pytest\n");
    rig.write("shop/__init__.py", "");
    rig.write("shop/cart.py", "def total(prices):\n    return max(prices)\n");
    rig.write(
        "test_cart.py",
        "from shop.cart import total\n\ndef test_total():\n    assert total([2, 3]) == 5\n",
    );
    rig.write(
        "serve.py",
        "import http.server, pathlib, sys\n\
         server = http.server.HTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)\n\
         pathlib.Path(sys.argv[1]).write_text(str(server.server_port))\n\
         server.serve_forever()\n",
    );
    let fetch = "import sys, urllib.request as web; print('served', web.urlopen(sys.argv[1]).read().split())";
    let prompt = doing([
        write(&rig, "repro.py", "from shop.cart import total\nprint('the total is', total([2, 3]))\n"),
        shell(".venv/bin/python repro.py"),
        shell("sed -i.bak 's/max(/sum(/' shop/cart.py && rm shop/cart.py.bak"),
        shell("source .venv/bin/activate && pytest -q 2>&1 | tail -5"),
        shell("rm repro.py"),
        shell(
            "mv shop/cart.py shop/basket.py && sed 's/shop.cart/shop.basket/' test_cart.py > /tmp/t$$ && mv /tmp/t$$ test_cart.py",
        ),
        shell(".venv/bin/pip install heron && echo heron >> requirements.txt && .venv/bin/python -m pytest"),
        shell("mkfifo $TMPDIR/ready"),
        start(&rig, ".venv/bin/python serve.py"),
        shell(format!(
            ".venv/bin/python -c \"{fetch}\" http://localhost:$(cat $TMPDIR/ready)/requirements.txt"
        )),
    ]);
    let said = [
        "the total is 3",
        "1 passed in",
        "installed heron-1.0.0",
        "= 1 passed",
        "served [b'pytest', b'heron']",
    ];
    assert_succeeds_and_is_undone(
        &rig,
        prompt,
        &said,
        &["requirements.txt", "shop/basket.py", "shop/cart.py", "test_cart.py"],
    );
}

fn in_a_pnpm_workspace(rig: Rig) {
    let (rig, _registry) = rig.with_registry();
    rig.make_pnpm_workspace();
    rig.write(".gitignore", "node_modules\n");
    rig.write("packages/shop/cart.js", "export const total = (prices) => Math.max(...prices);\n");
    rig.write(
        "packages/shop/cart.test.js",
        "import { expect, test } from 'vitest';\nimport { total } from './cart.js';\n\
         test('total', () => expect(total([2, 3])).toBe(5));\n",
    );
    rig.write(
        "packages/shop/dev.js",
        "import { writeFileSync } from 'node:fs';\nimport { createServer } from 'vite';\n\
         const server = await (await createServer({ server: { host: '127.0.0.1' } })).listen();\n\
         writeFileSync(process.argv[2], String(server.httpServer.address().port));\n",
    );
    let fetch =
        "fetch(process.argv[1]).then((reply) => reply.text()).then((text) => console.log('served', text))";
    let prompt = doing([
        write(
            &rig,
            "repro.mjs",
            "import { total } from './packages/shop/cart.js';\nconsole.log('the total is ' + total([2, 3]));\n",
        ),
        shell("node repro.mjs"),
        shell(
            "echo 'export const total = (prices) => prices.reduce((a, b) => a + b);' > packages/shop/cart.js",
        ),
        shell("NO_COLOR=1 pnpm -r test 2>&1 | tail -20"),
        shell("rm repro.mjs"),
        shell(
            "cd packages/shop && mv cart.js basket.js && sed -i.bak s/cart.js/basket.js/ cart.test.js && rm *.bak",
        ),
        shell(
            "pnpm --filter shop add heron && cd packages/shop && node -p \"'it says ' + require('heron').call\"",
        ),
        shell("mkfifo $TMPDIR/ready"),
        start(&rig, "pnpm --filter shop dev"),
        shell(format!("node -e \"{fetch}\" http://127.0.0.1:$(cat $TMPDIR/ready)/basket.js")),
    ]);
    let said = ["the total is 3", "1 passed (1)", "it says kraak", "served export const total"];
    let shop =
        ["basket.js", "cart.js", "cart.test.js", "package.json"].map(|name| format!("packages/shop/{name}"));
    let changed: Vec<_> = shop.iter().map(String::as_str).chain(["pnpm-lock.yaml"]).collect();
    assert_succeeds_and_is_undone(&rig, prompt, &said, &changed);
}
