// Makes Node learn of a child's exit before it has read the child's output. Prints what it has read by the exit.
const { spawn } = require("node:child_process");
const { readFileSync } = require("node:fs");

const waitUntilEnded = (child) => {
  while (!readFileSync(`/proc/${child.pid}/stat`, "utf8").includes(") Z "));
};

// The first child's output and its exit reach Node together, and Node then looks for every child that has ended.
const first = spawn("echo");
first.stdout.once("data", () => {
  const second = spawn("echo", ["the output"]);
  let output = "";
  second.stdout.on("data", (piece) => (output += piece));
  second.on("exit", () => process.stdout.write(output));
  waitUntilEnded(second);
});
waitUntilEnded(first);
