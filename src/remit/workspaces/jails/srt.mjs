// Runs one command under srt: `node srt.mjs FD`, where FD holds what srt.py asks for.
// srt's own command line can't open the whole network, and reports some signals as success, so this calls its library.
import { spawn } from "node:child_process";
import { closeSync, readFileSync } from "node:fs";
import { constants } from "node:os";

const NOT_STARTED = 126;

function refuse(error) {
  console.error(`srt: ${error.message}`);
  process.exit(NOT_STARTED);
}

async function main() {
  const fd = Number(process.argv[2]);
  const { library, control, config, network, shell, entry, script } = JSON.parse(readFileSync(fd, "utf8"));
  closeSync(fd);
  // srt guards a list of names in its current folder by making files there, which don't belong in the user's.
  process.chdir(control);
  process.env.HOME = process.env.TMPDIR = control;
  const { SandboxManager, SandboxRuntimeConfigSchema } = await import(library);
  const checked = SandboxRuntimeConfigSchema.parse(config);
  await SandboxManager.initialize(checked, async () => network === "proxy");
  if (network === "direct") {
    SandboxManager.updateConfig({ ...checked, network: { ...checked.network, allowedDomains: undefined } });
  }
  const wrapped = await SandboxManager.wrapWithSandbox(`exec ${entry}`, shell);
  const child = spawn(wrapped, { shell: true, stdio: ["inherit", "inherit", "inherit", "pipe"] });
  // The script holds secrets, so it is no argument. It answers once it runs, inside the sandbox.
  let started = false;
  child.stdio[3].on("data", () => (started = true)).on("error", () => {});
  child.stdio[3].end(Buffer.from(script, "base64"));
  child.on("error", refuse);
  child.on("close", (code, signal) => process.exit(started ? (code ?? 128 + constants.signals[signal]) : NOT_STARTED));
}

main().catch(refuse);
