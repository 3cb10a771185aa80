// Packs the launcher, and one package for each binary that is given:
//   node npm/build.mjs FOLDER linux-x64=target/release/understudy [PLATFORM=BINARY ...]

import { execSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";

import { PLATFORMS, buildsIn, description, license, name, source, version } from "./release.mjs";

const { folder, builds } = buildsIn(process.argv);

function pack(fields, programs, texts = {}) {
  const stage = fs.mkdtempSync(path.join(os.tmpdir(), `${name}-`));
  try {
    for (const [file, from] of Object.entries({ ...programs, ...texts, LICENSE: source("LICENSE") })) {
      fs.copyFileSync(from, path.join(stage, file));
      fs.chmodSync(path.join(stage, file), file in programs ? 0o755 : 0o644);
    }
    const all = { name, version, description, license, ...fields };
    fs.writeFileSync(path.join(stage, "package.json"), `${JSON.stringify(all, null, 2)}\n`);
    const env = { ...process.env, npm_config_pack_destination: path.resolve(folder) };
    execSync("npm pack --loglevel=error", { cwd: stage, env, stdio: "inherit" });
  } finally {
    fs.rmSync(stage, { recursive: true });
  }
}

for (const [platform, binary] of builds) {
  const [system, cpu] = platform.split("-");
  const isWindows = system === "win32";
  pack(
    {
      name: `${name}-${platform}`,
      description: `The ${platform} binary of ${name}`,
      os: [system],
      cpu: isWindows ? [cpu, "arm64"] : [cpu],
      preferUnplugged: true,
    },
    { [isWindows ? "understudy.exe" : "understudy"]: binary },
  );
}
pack(
  {
    bin: { understudy: "understudy.js" },
    engines: { node: ">=18" },
    optionalDependencies: Object.fromEntries(PLATFORMS.map((platform) => [`${name}-${platform}`, version])),
  },
  { "understudy.js": source("npm/understudy.js") },
  { "README.md": source("npm/README.md") },
);
