// Takes the first ready task from claim to verified, and prints it. Arguments: the URL, and two agents' keys.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const [url, ...keys] = process.argv.slice(2);
const [maker, checker] = await Promise.all(
  keys.map(async (key) => {
    const client = new Client({ name: "check", version: "1" });
    const requestInit = { headers: { Authorization: `Bearer ${key}` } };
    await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
    return client;
  }),
);

async function use(client, name, given) {
  const result = await client.callTool({ name, arguments: given });
  if (result.isError) throw new Error(result.content[0].text);
  return result.structuredContent;
}

const { tools } = await maker.listTools();
const task_id = (await use(maker, "list_tasks", { status: "ready" })).items[0].id;
const { attempt } = await use(maker, "claim_task", { task_id });
const conflict = await use(maker, "claim_task", { task_id }).catch((error) => error.message);
await use(maker, "renew_claim", { task_id, attempt });
await use(maker, "submit_task", { task_id, attempt, result: "From TypeScript." });
const task = await use(checker, "verify_task", { task_id, attempt, passed: true, reason: "It is there." });
console.log(JSON.stringify({ tools: tools.length, conflict, task }));
await Promise.all([maker.close(), checker.close()]);
