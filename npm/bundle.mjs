// Packs a Claude Desktop bundle for each binary that is given. `mcpb` has to be on the PATH.
//   node npm/bundle.mjs FOLDER darwin-arm64=target/release/understudy [PLATFORM=BINARY ...]

import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";

import { buildsIn, description, license, source, version } from "./release.mjs";

const { folder, builds } = buildsIn(process.argv);
for (const [platform, binary] of builds) {
  const [system] = platform.split("-");
  const program = system === "win32" ? "understudy.exe" : "understudy";
  const manifest = {
    manifest_version: "0.3",
    name: "understudy",
    display_name: "Understudy",
    version,
    description,
    license,
    author: { name: "Understudy" },
    server: { type: "binary", entry_point: program, mcp_config: { command: `\${__dirname}/${program}`, args: ["serve"] } },
    tools_generated: true,
    prompts_generated: true,
    compatibility: { platforms: [system] },
  };
  const stage = fs.mkdtempSync(path.join(os.tmpdir(), "understudy-bundle-"));
  try {
    fs.copyFileSync(binary, path.join(stage, program));
    fs.chmodSync(path.join(stage, program), 0o755);
    fs.copyFileSync(source("LICENSE"), path.join(stage, "LICENSE"));
    fs.writeFileSync(path.join(stage, "manifest.json"), `${JSON.stringify(manifest, null, 2)}\n`);
    execFileSync("mcpb", ["pack", stage, path.resolve(folder, `understudy-${platform}.mcpb`)], { stdio: "inherit" });
  } finally {
    fs.rmSync(stage, { recursive: true });
  }
}
