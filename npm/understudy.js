#!/usr/bin/env node
// Runs the binary from this platform's package, with our stdio, signals and exit code.
"use strict";

const { spawn } = require("node:child_process");

const platform = `${process.platform}-${process.arch}`;
const isWindows = process.platform === "win32";

function fail(message) {
  console.error(`understudy: ${message}`);
  process.exit(1);
}

function binary() {
  // Windows on Arm runs x64 programs.
  const name = `understudy-mcp-${isWindows ? "win32-x64" : platform}`;
  if (!(name in require("./package.json").optionalDependencies)) {
    fail(`there is no binary for ${platform}. Build one from source with \`cargo install\`.`);
  }
  try {
    return require.resolve(`${name}/understudy${isWindows ? ".exe" : ""}`);
  } catch {
    fail(`${name} is missing. Install understudy-mcp again, without --omit=optional.`);
  }
}

const signals = ["SIGINT", "SIGTERM", "SIGHUP"];
for (const signal of signals) {
  // On Windows the console has told the child already, and kill() would not let it clean up.
  process.on(signal, () => isWindows || child.kill(signal));
}

const child = spawn(binary(), process.argv.slice(2), { stdio: "inherit" });
child.on("error", (error) => fail(`${error.message}. Install understudy-mcp again.`));
child.on("exit", (code, signal) => {
  if (signal) {
    process.removeAllListeners(signal);
    process.kill(process.pid, signal);
  }
  process.exit(code ?? 1);
});
