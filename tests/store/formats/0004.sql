BEGIN TRANSACTION;
CREATE TABLE agent_proposals (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	proposer_agent_id INTEGER NOT NULL, 
	goal_id INTEGER NOT NULL, 
	parent_task_id INTEGER, 
	approval_id INTEGER NOT NULL, 
	proposed_name TEXT NOT NULL, 
	proposed_model TEXT NOT NULL, 
	proposed_system_prompt TEXT NOT NULL, 
	proposed_tool_scope_json JSON NOT NULL, 
	proposed_skills_json JSON NOT NULL, 
	proposed_mcp_servers_json JSON NOT NULL, 
	proposed_subagents_json JSON NOT NULL, 
	proposed_autonomy_tier TEXT NOT NULL, 
	reason TEXT DEFAULT '' NOT NULL, 
	status TEXT NOT NULL, 
	approval_message_id BIGINT, 
	materialized_agent_id INTEGER, 
	rejection_reason TEXT, 
	created_at DATETIME NOT NULL, 
	decided_at DATETIME, 
	CONSTRAINT ck_agent_proposals_proposed_autonomy_tier CHECK (proposed_autonomy_tier IN ('supervised', 'assisted', 'autonomous')), 
	CONSTRAINT ck_agent_proposals_status CHECK (status IN ('pending', 'approved', 'rejected', 'materialized', 'cancelled')), 
	CONSTRAINT fk_agent_proposals_approval_id FOREIGN KEY(approval_id) REFERENCES approvals (id) ON DELETE CASCADE, 
	CONSTRAINT fk_agent_proposals_goal_id FOREIGN KEY(goal_id) REFERENCES goals (id) ON DELETE CASCADE, 
	CONSTRAINT fk_agent_proposals_materialized_agent_id FOREIGN KEY(materialized_agent_id) REFERENCES agents (id) ON DELETE SET NULL, 
	CONSTRAINT fk_agent_proposals_parent_task_id FOREIGN KEY(parent_task_id) REFERENCES tasks (id) ON DELETE SET NULL, 
	CONSTRAINT fk_agent_proposals_proposer_agent_id FOREIGN KEY(proposer_agent_id) REFERENCES agents (id) ON DELETE CASCADE
);
INSERT INTO "agent_proposals" VALUES(1,2,1,1,1,'writer','openai-chat:scripted','You are writer.','["write_file"]','[]','[]','[]','assisted','','materialized',3,3,NULL,'2027-01-10 08:20:20.115368','2027-01-10 08:20:20.281426');
INSERT INTO "agent_proposals" VALUES(2,2,1,1,1,'judge','openai-chat:scripted','You are judge.','[]','[]','[]','[]','supervised','','materialized',4,4,NULL,'2027-01-10 08:20:20.115368','2027-01-10 08:20:20.281426');
CREATE TABLE agents (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	owner_user_id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	config_hash TEXT NOT NULL, 
	parent_agent_id INTEGER, 
	spawn_depth BIGINT DEFAULT 0 NOT NULL, 
	is_coordinator BOOLEAN DEFAULT 0 NOT NULL, 
	model_written BOOLEAN DEFAULT 0 NOT NULL, 
	model TEXT NOT NULL, 
	system_prompt TEXT NOT NULL, 
	autonomy_tier TEXT NOT NULL, 
	tool_scope_json JSON NOT NULL, 
	skills_json JSON NOT NULL, 
	mcp_servers_json JSON NOT NULL, 
	subagents_json JSON NOT NULL, 
	secrets_json JSON NOT NULL, 
	harness TEXT NOT NULL, 
	command_json JSON NOT NULL, 
	max_steps INTEGER, 
	quarantined_at DATETIME, 
	quarantine_reason TEXT, 
	created_at DATETIME NOT NULL, 
	retired_at DATETIME, output_schema_json JSON, python_tools_json JSON, edit_count BIGINT DEFAULT 0 NOT NULL, edits_json JSON, fallback_models_json JSON, 
	CONSTRAINT ck_agents_autonomy_tier CHECK (autonomy_tier IN ('supervised', 'assisted', 'autonomous')), 
	CONSTRAINT fk_agents_owner_user_id FOREIGN KEY(owner_user_id) REFERENCES users (id) ON DELETE CASCADE, 
	CONSTRAINT fk_agents_parent_agent_id FOREIGN KEY(parent_agent_id) REFERENCES agents (id) ON DELETE SET NULL, 
	CONSTRAINT uq_agents_owner_user_id_name UNIQUE (owner_user_id, name)
);
INSERT INTO "agents" VALUES(1,'01a2feaf-1b6f-763e-88e3-79d7e39407c7','greeter','536884207cb3ec0c3753f477e0dec64f0883b4b580b1a88efb5bc49db2e290dc',NULL,0,0,0,'openai-chat:scripted','','assisted','[]','[]','[]','[]','[]','builtin','[]',NULL,NULL,NULL,'2027-01-10 08:20:18.448981',NULL,NULL,'{}',0,NULL,NULL);
INSERT INTO "agents" VALUES(2,'01a2feaf-1b6f-763e-88e3-79d7e39407c7','coordinator','29e3e06f3a5b9fb6f5d0aa6b2a2fe80a8826851dd464136d3a3c5cf301078da9',NULL,0,1,0,'openai-chat:scripted','You coordinate a team of agents. You plan; they do the work.
Call propose_plan with the fewest tasks that reach the goal: often one. An agent can look around and run its check, so those need no task. It sees only the goal, its own task and the results of those in its `after`. Other tasks run at the same time, in the same folder. Give an agent the tools that it needs, and autonomy_tier "assisted" if it should write files without asking.
propose_plan returns when there is news. If a task failed, propose only what is still needed: a task with its key replaces it and keeps its verifier, and otherwise it is dropped with all that waited for it. If the goal can''t be reached, say why and stop. When all is done, sum up the outcome in a few sentences.','supervised','["list_files","search_files","read_file"]','[]','[]','[]','[]','builtin','[]',NULL,NULL,NULL,'2027-01-10 08:20:19.621371',NULL,NULL,'{}',0,NULL,NULL);
INSERT INTO "agents" VALUES(3,'01a2feaf-1b6f-763e-88e3-79d7e39407c7','writer','37d3bdca0c8bd2bb64e6738863c05a358bdc30424c917a6196dd45f523f34322',2,1,0,1,'openai-chat:scripted','You are writer.','assisted','["write_file"]','[]','[]','[]','[]','builtin','[]',NULL,NULL,NULL,'2027-01-10 08:20:20.281426',NULL,NULL,'{}',0,NULL,NULL);
INSERT INTO "agents" VALUES(4,'01a2feaf-1b6f-763e-88e3-79d7e39407c7','judge','9ebdc3884f0a3c05e8999b8eccc589ed743a7e4cc7b3ecbd461bc1d66b6a664a',2,1,0,1,'openai-chat:scripted','You are judge.','supervised','[]','[]','[]','[]','[]','builtin','[]',NULL,NULL,NULL,'2027-01-10 08:20:20.281426',NULL,NULL,'{}',0,NULL,NULL);
INSERT INTO "agents" VALUES(5,'01a2feaf-1b6f-763e-88e3-79d7e39407c7','ann','aa44cc1986111f13a6f34ed3b053760679d570baff0925e2a4121389fca1fa58',NULL,0,0,0,'openai-chat:scripted','You are ann.','assisted','["calculate"]','[]','[]','[]','[]','builtin','[]',NULL,NULL,NULL,'2027-01-10 08:20:21.023565',NULL,NULL,'{}',0,NULL,NULL);
INSERT INTO "agents" VALUES(6,'01a2feaf-1b6f-763e-88e3-79d7e39407c7','runner','0ab93fa16e8bde16942185d4569b98843094bb8337b0402ce44982bb461ac310',NULL,0,0,0,'openai-chat:scripted','','assisted','["shell"]','[]','[]','[]','["TOKEN"]','builtin','[]',NULL,NULL,NULL,'2027-01-10 08:20:21.112550',NULL,NULL,'{}',0,NULL,NULL);
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0004');
CREATE TABLE api_keys (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	user_id TEXT NOT NULL, 
	agent_id INTEGER, 
	kind TEXT NOT NULL, 
	prefix TEXT NOT NULL, 
	token_hash TEXT NOT NULL, 
	created_at DATETIME NOT NULL, 
	expires_at DATETIME, 
	last_used_at DATETIME, 
	revoked_at DATETIME, 
	CONSTRAINT ck_api_keys_kind CHECK (kind IN ('key', 'login', 'session')), 
	CONSTRAINT fk_api_keys_agent_id FOREIGN KEY(agent_id) REFERENCES agents (id) ON DELETE CASCADE, 
	CONSTRAINT fk_api_keys_user_id FOREIGN KEY(user_id) REFERENCES users (id) ON DELETE CASCADE, 
	CONSTRAINT uq_api_keys_token_hash UNIQUE (token_hash)
);
INSERT INTO "api_keys" VALUES(1,'01a2feaf-2578-70db-b459-c1c4106bc8a3',NULL,'key','remit_key_204e0b','e3b5445c7a0551efd662407064badc689f0832221d372c0e9aa9ec12226a3bf1','2027-01-10 08:20:20.989339',NULL,NULL,NULL);
CREATE TABLE approvals (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	owner_user_id TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	status TEXT NOT NULL, 
	title TEXT NOT NULL, 
	payload JSON NOT NULL, 
	needs_person BOOLEAN DEFAULT 0 NOT NULL, 
	goal_id INTEGER, 
	task_id BIGINT, 
	run_id TEXT, 
	step_id TEXT, 
	agent_id INTEGER, 
	decided_by TEXT, 
	standing BOOLEAN DEFAULT 0 NOT NULL, 
	reason TEXT, 
	created_at DATETIME NOT NULL, 
	decided_at DATETIME, 
	used_at DATETIME, rule TEXT, 
	CONSTRAINT ck_approvals_kind CHECK (kind IN ('plan', 'agent', 'tool', 'resource', 'verdict')), 
	CONSTRAINT ck_approvals_status CHECK (status IN ('pending', 'approved', 'rejected', 'cancelled')), 
	CONSTRAINT fk_approvals_agent_id FOREIGN KEY(agent_id) REFERENCES agents (id) ON DELETE SET NULL, 
	CONSTRAINT fk_approvals_decided_by FOREIGN KEY(decided_by) REFERENCES users (id) ON DELETE SET NULL, 
	CONSTRAINT fk_approvals_goal_id FOREIGN KEY(goal_id) REFERENCES goals (id) ON DELETE CASCADE, 
	CONSTRAINT fk_approvals_owner_user_id FOREIGN KEY(owner_user_id) REFERENCES users (id) ON DELETE CASCADE
);
INSERT INTO "approvals" VALUES(1,'01a2feaf-1b6f-763e-88e3-79d7e39407c7','plan','approved','Plan for Write the notes','{"agents":[{"name":"writer","system_prompt":"You are writer.","tools":["write_file"],"model":"openai-chat:scripted","autonomy_tier":"assisted","max_steps":null,"secrets":[],"skills":[],"mcp_servers":[],"subagents":[],"harness":"builtin","command":[],"output_schema":null,"fallback_models":[]},{"name":"judge","system_prompt":"You are judge.","tools":[],"model":"openai-chat:scripted","autonomy_tier":"supervised","max_steps":null,"secrets":[],"skills":[],"mcp_servers":[],"subagents":[],"harness":"builtin","command":[],"output_schema":null,"fallback_models":[]}],"tasks":[{"budget":"1.00","key":"draft","title":"draft","agent":"writer","verifier":{"kind":"peer","agent":"judge"},"billing_code":"docs"},{"key":"trim","title":"trim","agent":"writer","after":["draft"]}],"existing":[],"budget_micros":5000000,"budget_tokens":null,"workdir":"/WORKDIR","goal":"Write the notes","drops":[],"changed_checks":{},"kept_checks":[]}',0,1,1,'01a2feaf-204b-70ee-a482-b8cc51e196c9','01a2feaf-21f3-74cc-9725-9dade8038bcd',2,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',0,NULL,'2027-01-10 08:20:20.115368','2027-01-10 08:20:20.281426',NULL,NULL);
INSERT INTO "approvals" VALUES(2,'01a2feaf-1b6f-763e-88e3-79d7e39407c7','tool','pending','runner wants to call shell','{"tool":"shell","arguments":{"command":"printf %s \"$TOKEN\" | wc -c"},"workdir":"/WORKDIR","warning":null}',0,NULL,NULL,'01a2feaf-25f9-7565-83b2-5d73e48a2173','01a2feaf-2626-7032-a956-015cc63e828e',6,NULL,0,NULL,'2027-01-10 08:20:21.198024',NULL,NULL,NULL);
CREATE TABLE attachments (
	id TEXT NOT NULL, 
	user_id TEXT NOT NULL, 
	type TEXT NOT NULL, 
	data BLOB NOT NULL, 
	CONSTRAINT pk_attachments PRIMARY KEY (id), 
	CONSTRAINT fk_attachments_user_id FOREIGN KEY(user_id) REFERENCES users (id) ON DELETE CASCADE
);
CREATE TABLE channels (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	owner_user_id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT fk_channels_owner_user_id FOREIGN KEY(owner_user_id) REFERENCES users (id) ON DELETE CASCADE
);
INSERT INTO "channels" VALUES(1,'01a2feaf-1b6f-763e-88e3-79d7e39407c7','write-the-notes','2027-01-10 08:20:19.621371');
INSERT INTO "channels" VALUES(2,'01a2feaf-1b6f-763e-88e3-79d7e39407c7','the-job','2027-01-10 08:20:21.023565');
CREATE TABLE eval_trials (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	eval_id INTEGER NOT NULL, 
	run_id TEXT NOT NULL, 
	case_name TEXT NOT NULL, 
	trial INTEGER NOT NULL, 
	expected JSON NOT NULL, 
	passed BOOLEAN, 
	score JSON, 
	CONSTRAINT fk_eval_trials_eval_id FOREIGN KEY(eval_id) REFERENCES evals (id) ON DELETE CASCADE, 
	CONSTRAINT fk_eval_trials_run_id FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
INSERT INTO "eval_trials" VALUES(1,1,'01a2feaf-258e-7338-9c5b-7d5fc4744ae6','greeting',1,'{}',1,'{"reason":null,"tools":[],"expected_tools":null,"arguments_expected":0,"arguments_matched":0,"optimal_steps":null,"model_calls":0,"cost_micros":null,"latency_ms":null}');
CREATE TABLE evals (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	owner_user_id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	imported BOOLEAN DEFAULT 0 NOT NULL, 
	agent TEXT, 
	model TEXT, 
	metrics JSON, 
	created_at DATETIME NOT NULL, 
	finished_at DATETIME, 
	CONSTRAINT fk_evals_owner_user_id FOREIGN KEY(owner_user_id) REFERENCES users (id) ON DELETE CASCADE
);
INSERT INTO "evals" VALUES(1,'01a2feaf-1b6f-763e-88e3-79d7e39407c7','recorded',1,NULL,NULL,'{"cases":1,"runs":1,"scored":1,"passed":1,"pass_rate":1.0,"pass_hat_k":{"1":1.0},"tool_selection_accuracy":null,"tool_precision":null,"tool_recall":null,"argument_accuracy":null,"step_efficiency":null,"cost_micros":null,"cost_per_pass_micros":null,"latency_ms":null}','2027-01-10 08:20:21.004564','2027-01-10 08:20:21.004564');
CREATE TABLE followers (
	id TEXT NOT NULL, 
	run_id TEXT, 
	goal_id INTEGER, 
	worker TEXT, 
	until DOUBLE NOT NULL, 
	CONSTRAINT pk_followers PRIMARY KEY (id), 
	CONSTRAINT fk_followers_goal_id FOREIGN KEY(goal_id) REFERENCES goals (id) ON DELETE CASCADE, 
	CONSTRAINT fk_followers_run_id FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE goal_agents (
	goal_id INTEGER NOT NULL, 
	agent_id INTEGER NOT NULL, config_hash TEXT, model TEXT, system_prompt TEXT, autonomy_tier TEXT, harness TEXT, tool_scope_json JSON, skills_json JSON, mcp_servers_json JSON, subagents_json JSON, secrets_json JSON, command_json JSON, python_tools_json JSON, output_schema_json JSON, max_steps INTEGER, model_written BOOLEAN DEFAULT 0 NOT NULL, edit_count BIGINT DEFAULT 0 NOT NULL, fallback_models_json JSON, 
	CONSTRAINT pk_goal_agents PRIMARY KEY (goal_id, agent_id), 
	CONSTRAINT fk_goal_agents_agent_id FOREIGN KEY(agent_id) REFERENCES agents (id) ON DELETE CASCADE, 
	CONSTRAINT fk_goal_agents_goal_id FOREIGN KEY(goal_id) REFERENCES goals (id) ON DELETE CASCADE
);
INSERT INTO "goal_agents" VALUES(1,3,'37d3bdca0c8bd2bb64e6738863c05a358bdc30424c917a6196dd45f523f34322','openai-chat:scripted','You are writer.','assisted','builtin','["write_file"]','[]','[]','[]','[]','[]','{}',NULL,NULL,1,0,NULL);
INSERT INTO "goal_agents" VALUES(1,4,'9ebdc3884f0a3c05e8999b8eccc589ed743a7e4cc7b3ecbd461bc1d66b6a664a','openai-chat:scripted','You are judge.','supervised','builtin','[]','[]','[]','[]','[]','[]','{}',NULL,NULL,1,0,NULL);
INSERT INTO "goal_agents" VALUES(2,5,'aa44cc1986111f13a6f34ed3b053760679d570baff0925e2a4121389fca1fa58','openai-chat:scripted','You are ann.','assisted','builtin','["calculate"]','[]','[]','[]','[]','[]','{}',NULL,NULL,0,0,NULL);
CREATE TABLE goal_facts (
	id TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	text TEXT NOT NULL, 
	CONSTRAINT pk_goal_facts PRIMARY KEY (id), 
	CONSTRAINT fk_goal_facts_run_id FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
INSERT INTO "goal_facts" VALUES('1:instructions','01a2feaf-204b-70ee-a482-b8cc51e196c9','');
CREATE TABLE goal_shares (
	user_id TEXT NOT NULL, 
	goal_id INTEGER NOT NULL, 
	role TEXT NOT NULL, 
	CONSTRAINT pk_goal_shares PRIMARY KEY (user_id, goal_id), 
	CONSTRAINT ck_goal_shares_role CHECK (role IN ('viewer', 'approver')), 
	CONSTRAINT fk_goal_shares_goal_id FOREIGN KEY(goal_id) REFERENCES goals (id) ON DELETE CASCADE, 
	CONSTRAINT fk_goal_shares_user_id FOREIGN KEY(user_id) REFERENCES users (id) ON DELETE CASCADE
);
INSERT INTO "goal_shares" VALUES('01a2feaf-2578-70db-b459-c1c4106bc8a3',1,'viewer');
CREATE TABLE goals (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	slug TEXT NOT NULL, 
	title TEXT NOT NULL, 
	description TEXT NOT NULL, 
	owner_user_id TEXT NOT NULL, 
	channel_id INTEGER NOT NULL, 
	coordinator_agent_id INTEGER, 
	root_task_id INTEGER, 
	trace_id TEXT NOT NULL, 
	status TEXT NOT NULL, 
	reason TEXT, 
	summary TEXT, 
	verified BOOLEAN DEFAULT 0 NOT NULL, 
	budget_tokens BIGINT, 
	budget_micros BIGINT, 
	max_spawn_depth INTEGER NOT NULL, 
	model TEXT NOT NULL, 
	grant_json JSON NOT NULL, 
	workdir TEXT NOT NULL, 
	protected_json JSON NOT NULL, 
	max_steps INTEGER, 
	max_parallel INTEGER NOT NULL, 
	require_verified BOOLEAN DEFAULT 0 NOT NULL, 
	auto_approve BOOLEAN DEFAULT 0 NOT NULL, 
	deadline_at DOUBLE, 
	created_at DATETIME NOT NULL, 
	updated_at DATETIME NOT NULL, 
	completed_at DATETIME, allow_json JSON, continued_from_goal_id BIGINT, workspace TEXT, awaits_baseline BOOLEAN DEFAULT 0 NOT NULL, context_json JSON, fallback_models_json JSON, 
	CONSTRAINT ck_goals_status CHECK (status IN ('draft', 'active', 'paused', 'stuck', 'completed', 'cancelled')), 
	CONSTRAINT fk_goals_channel_id FOREIGN KEY(channel_id) REFERENCES channels (id) ON DELETE CASCADE, 
	CONSTRAINT fk_goals_coordinator_agent_id FOREIGN KEY(coordinator_agent_id) REFERENCES agents (id) ON DELETE SET NULL, 
	CONSTRAINT fk_goals_owner_user_id FOREIGN KEY(owner_user_id) REFERENCES users (id) ON DELETE CASCADE, 
	CONSTRAINT fk_goals_root_task_id FOREIGN KEY(root_task_id) REFERENCES tasks (id) ON DELETE SET NULL, 
	CONSTRAINT uq_goals_owner_user_id_slug UNIQUE (owner_user_id, slug)
);
INSERT INTO "goals" VALUES(1,'write-the-notes','Write the notes','Write the notes','01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,2,1,'01a2feaf-2025-71e8-bd49-ad7311e6d726','completed',NULL,'The notes are written.',0,NULL,5000000,3,'openai-chat:scripted','{"tools":["calculate","delete_file","edit_file","list_files","move_file","read_file","search_files","write_file"],"mcp_servers":[],"models":["openai-chat:scripted"],"harnesses":[],"secrets":[],"skills":[],"tier":"assisted"}','/WORKDIR','[]',NULL,128,0,0,NULL,'2027-01-10 08:20:19.621371','2027-01-10 08:20:20.951126','2027-01-10 08:20:20.951126',NULL,NULL,'copy',0,NULL,NULL);
INSERT INTO "goals" VALUES(2,'the-job','The job','The job','01a2feaf-1b6f-763e-88e3-79d7e39407c7',2,NULL,4,'01a2feaf-259f-71ea-8efa-5771b9b93980','paused','The budget of goal 2 can''t hold the next call, which may take $0.006956: $0.00 of $0.00 is spent.',NULL,0,NULL,0,3,'openai-chat:scripted','{"tools":["calculate"],"mcp_servers":[],"models":["openai-chat:scripted"],"harnesses":[],"secrets":[],"skills":[],"tier":"assisted"}','/WORKDIR','[]',NULL,128,0,0,NULL,'2027-01-10 08:20:21.023565','2027-01-10 08:20:21.091568',NULL,NULL,NULL,NULL,0,NULL,NULL);
CREATE TABLE holds (
	id TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	limit_keys JSON NOT NULL, 
	model TEXT NOT NULL, 
	micros BIGINT, 
	input_tokens BIGINT NOT NULL, 
	output_tokens BIGINT NOT NULL, 
	estimate_step_id TEXT, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT pk_holds PRIMARY KEY (id), 
	CONSTRAINT fk_holds_run_id FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE TABLE idempotency_keys (
	user_id TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	fingerprint TEXT NOT NULL, 
	response JSON, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT pk_idempotency_keys PRIMARY KEY (user_id, "key"), 
	CONSTRAINT fk_idempotency_keys_user_id FOREIGN KEY(user_id) REFERENCES users (id) ON DELETE CASCADE
);
CREATE TABLE limits (
	id TEXT NOT NULL, 
	owner_user_id TEXT NOT NULL, 
	parent_id TEXT, 
	cap_micros BIGINT, 
	spent_micros BIGINT DEFAULT 0 NOT NULL, 
	held_micros BIGINT DEFAULT 0 NOT NULL, 
	earmarked_micros BIGINT DEFAULT 0 NOT NULL, 
	cap_tokens BIGINT, 
	spent_tokens BIGINT DEFAULT 0 NOT NULL, 
	held_tokens BIGINT DEFAULT 0 NOT NULL, 
	earmarked_tokens BIGINT DEFAULT 0 NOT NULL, 
	is_default BOOLEAN DEFAULT 0 NOT NULL, 
	alerted BOOLEAN DEFAULT 0 NOT NULL, estimated_micros BIGINT DEFAULT 0 NOT NULL, estimated_tokens BIGINT DEFAULT 0 NOT NULL, cap_unpriced BIGINT, spent_unpriced BIGINT DEFAULT 0 NOT NULL, held_unpriced BIGINT DEFAULT 0 NOT NULL, 
	CONSTRAINT pk_limits PRIMARY KEY (id), 
	CONSTRAINT ck_limits_holds_balance CHECK (held_micros >= 0 AND held_tokens >= 0), 
	CONSTRAINT fk_limits_owner_user_id FOREIGN KEY(owner_user_id) REFERENCES users (id) ON DELETE CASCADE
);
INSERT INTO "limits" VALUES('run:01a2feaf-1c16-7340-af12-8f3c85328387','01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,5000000,1574,0,0,NULL,703,0,0,1,0,1216,608,2000000,0,0);
INSERT INTO "limits" VALUES('agent:1','01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,100000000,0,0,0,NULL,0,0,0,0,0,0,0,NULL,0,0);
INSERT INTO "limits" VALUES('agent:1@2027-01','01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,100000000,1574,0,0,NULL,703,0,0,0,0,1216,608,NULL,0,0);
INSERT INTO "limits" VALUES('goal:1','01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,5000000,11892,0,0,NULL,5466,0,0,1,0,0,0,2000000,0,0);
INSERT INTO "limits" VALUES('task:2','01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,1000000,3218,0,0,NULL,1369,0,0,0,0,0,0,NULL,0,0);
INSERT INTO "limits" VALUES('goal:2','01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,0,0,0,0,NULL,0,0,0,0,0,0,0,NULL,0,0);
INSERT INTO "limits" VALUES('run:01a2feaf-25f9-7565-83b2-5d73e48a2173','01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,5000000,676,0,0,NULL,258,0,0,1,0,0,0,2000000,0,0);
CREATE TABLE messages (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	owner_user_id TEXT NOT NULL, 
	channel_id INTEGER, 
	kind TEXT NOT NULL, 
	body TEXT NOT NULL, 
	task_id BIGINT, 
	run_id TEXT, 
	sender_user_id TEXT, 
	sender_agent_id INTEGER, 
	recipient TEXT, 
	delivered_at DATETIME, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT fk_messages_channel_id FOREIGN KEY(channel_id) REFERENCES channels (id) ON DELETE CASCADE, 
	CONSTRAINT fk_messages_owner_user_id FOREIGN KEY(owner_user_id) REFERENCES users (id) ON DELETE CASCADE, 
	CONSTRAINT fk_messages_sender_agent_id FOREIGN KEY(sender_agent_id) REFERENCES agents (id) ON DELETE SET NULL, 
	CONSTRAINT fk_messages_sender_user_id FOREIGN KEY(sender_user_id) REFERENCES users (id) ON DELETE SET NULL
);
INSERT INTO "messages" VALUES(1,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'goal.draft','Goal write-the-notes is created, with $5.00 and 2,000,000 tokens for free or unpriced models.',NULL,NULL,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,NULL,NULL,'2027-01-10 08:20:19.621371');
INSERT INTO "messages" VALUES(2,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'approval.pending','Approval 1 waits: Plan for Write the notes',1,'01a2feaf-204b-70ee-a482-b8cc51e196c9',NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.115368');
INSERT INTO "messages" VALUES(3,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'agent.proposed','coordinator proposes writer.',NULL,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.115368');
INSERT INTO "messages" VALUES(4,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'agent.proposed','coordinator proposes judge.',NULL,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.115368');
INSERT INTO "messages" VALUES(5,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'task.proposed','Tasks are planned: 2.',NULL,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.115368');
INSERT INTO "messages" VALUES(6,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'approval.approved','Approval 1 is approved: Plan for Write the notes',1,'01a2feaf-204b-70ee-a482-b8cc51e196c9','01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,NULL,NULL,'2027-01-10 08:20:20.281426');
INSERT INTO "messages" VALUES(7,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'agent.materialized','Agent writer joins, at depth 1.',NULL,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.281426');
INSERT INTO "messages" VALUES(8,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'agent.materialized','Agent judge joins, at depth 1.',NULL,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.281426');
INSERT INTO "messages" VALUES(9,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'task.approved','Task draft is approved.',2,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.281426');
INSERT INTO "messages" VALUES(10,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'task.approved','Task trim is approved.',3,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.281426');
INSERT INTO "messages" VALUES(11,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'task.approved','The goal is approved.',1,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.281426');
INSERT INTO "messages" VALUES(12,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'goal.active','Goal write-the-notes is active.',NULL,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.281426');
INSERT INTO "messages" VALUES(13,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'task.claimed','Task draft is claimed: writer, attempt 1',2,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.281426');
INSERT INTO "messages" VALUES(14,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'task.in_progress','Task draft is in progress.',2,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.436094');
INSERT INTO "messages" VALUES(15,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'task.awaiting_verification','Task draft is awaiting verification.',2,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.596467');
INSERT INTO "messages" VALUES(16,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'task.done','Task draft is done: verified',2,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.705395');
INSERT INTO "messages" VALUES(17,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'task.claimed','Task trim is claimed: writer, attempt 1',3,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.705395');
INSERT INTO "messages" VALUES(18,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'task.in_progress','Task trim is in progress.',3,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.745055');
INSERT INTO "messages" VALUES(19,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'task.awaiting_verification','Task trim is awaiting verification.',3,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.791834');
INSERT INTO "messages" VALUES(20,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'task.done','Task trim is done: unverified',3,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.791834');
INSERT INTO "messages" VALUES(21,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'task.awaiting_verification','The goal is awaiting verification.',1,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.791834');
INSERT INTO "messages" VALUES(22,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'task.done','The goal is done.',1,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.791834');
INSERT INTO "messages" VALUES(23,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'coordinator','The notes are written.',NULL,'01a2feaf-204b-70ee-a482-b8cc51e196c9',NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.874619');
INSERT INTO "messages" VALUES(24,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'change.applied','Applied the change to 1 file in /WORKDIR.',NULL,'01a2feaf-2512-73ca-a5a5-8d1ef78e94f7',NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.951126');
INSERT INTO "messages" VALUES(25,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'goal.completed','Goal write-the-notes is completed.',NULL,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.951126');
INSERT INTO "messages" VALUES(26,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,'goal.shared','The goal is shared with viewer@example.com, as viewer.',NULL,NULL,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,NULL,NULL,'2027-01-10 08:20:20.994181');
INSERT INTO "messages" VALUES(27,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',2,'goal.draft','Goal the-job is created, with $0.00.',NULL,NULL,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,NULL,NULL,'2027-01-10 08:20:21.023565');
INSERT INTO "messages" VALUES(28,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',2,'task.proposed','Tasks are planned: 1.',NULL,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:21.023565');
INSERT INTO "messages" VALUES(29,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',2,'task.approved','Task add is approved.',5,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:21.023565');
INSERT INTO "messages" VALUES(30,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',2,'task.approved','The goal is approved.',4,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:21.023565');
INSERT INTO "messages" VALUES(31,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',2,'goal.active','Goal the-job is active.',NULL,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:21.023565');
INSERT INTO "messages" VALUES(32,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',2,'task.claimed','Task add is claimed: ann, attempt 1',5,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:21.023565');
INSERT INTO "messages" VALUES(33,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',2,'task.in_progress','Task add is in progress.',5,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:21.077587');
INSERT INTO "messages" VALUES(34,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',2,'budget.exhausted','The budget of goal 2 can''t hold the next call, which may take $0.006956: $0.00 of $0.00 is spent.',5,'01a2feaf-25b1-72a8-b432-11649feca810',NULL,NULL,NULL,NULL,'2027-01-10 08:20:21.091568');
INSERT INTO "messages" VALUES(35,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',2,'goal.paused','Goal the-job is paused: The budget of goal 2 can''t hold the next call, which may take $0.006956: $0.00 of $0.00 is spent.',NULL,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:21.091568');
INSERT INTO "messages" VALUES(36,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,'approval.pending','Approval 2 waits: runner wants to call shell',NULL,'01a2feaf-25f9-7565-83b2-5d73e48a2173',NULL,NULL,NULL,NULL,'2027-01-10 08:20:21.198024');
CREATE TABLE notifications (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	owner_user_id TEXT NOT NULL, 
	event TEXT NOT NULL, 
	payload JSON NOT NULL, 
	attempts BIGINT DEFAULT 0 NOT NULL, 
	due_at DOUBLE, 
	last_error TEXT, 
	created_at DATETIME NOT NULL, 
	delivered_at DATETIME, 
	CONSTRAINT fk_notifications_owner_user_id FOREIGN KEY(owner_user_id) REFERENCES users (id) ON DELETE CASCADE
);
CREATE TABLE provider_routes (
	id TEXT NOT NULL, 
	provider TEXT NOT NULL, 
	model TEXT NOT NULL, 
	endpoint TEXT NOT NULL, 
	status TEXT NOT NULL, 
	since DATETIME NOT NULL, 
	retry_at DATETIME NOT NULL, 
	error TEXT NOT NULL, 
	error_user_id TEXT, 
	failed_probes BIGINT DEFAULT 0 NOT NULL, 
	probe_failed_at DATETIME, 
	prober_run_id TEXT, 
	prober_fence BIGINT, 
	suspect_run_id TEXT, 
	suspect_failures BIGINT DEFAULT 0 NOT NULL, 
	CONSTRAINT pk_provider_routes PRIMARY KEY (id), 
	CONSTRAINT ck_provider_routes_status CHECK (status IN ('up', 'outage', 'rate_limit', 'no_credit', 'denied'))
);
INSERT INTO "provider_routes" VALUES('102d5f2bbdaa','openai','openai-chat:scripted','http://127.0.0.1:40413/v1','up','2027-01-10 08:20:19.321332','2027-01-10 08:22:19.296496','The call to openai-chat:scripted was lost in flight (Server disconnected).','01a2feaf-1b6f-763e-88e3-79d7e39407c7',0,NULL,'01a2feaf-1c16-7340-af12-8f3c85328387',NULL,'01a2feaf-1c16-7340-af12-8f3c85328387',1);
CREATE TABLE reputation_evidence (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	config_hash TEXT NOT NULL, 
	owner_user_id TEXT NOT NULL, 
	task_domain TEXT DEFAULT 'default' NOT NULL, 
	score_delta DOUBLE NOT NULL, 
	evidence_ref TEXT NOT NULL, 
	weight DOUBLE DEFAULT 1 NOT NULL, 
	running_sum DOUBLE, 
	half_life_days DOUBLE, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT fk_reputation_evidence_owner_user_id FOREIGN KEY(owner_user_id) REFERENCES users (id) ON DELETE CASCADE
);
INSERT INTO "reputation_evidence" VALUES(1,'37d3bdca0c8bd2bb64e6738863c05a358bdc30424c917a6196dd45f523f34322','01a2feaf-1b6f-763e-88e3-79d7e39407c7','docs',0.05,'task:2 passed by peer verdict:1',1.0,0.05,30.0,'2027-01-10 08:20:20.705395');
CREATE TABLE resource_requests (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	requester_agent_id INTEGER NOT NULL, 
	task_id INTEGER NOT NULL, 
	approval_id INTEGER NOT NULL, 
	resource_name TEXT NOT NULL, 
	resource_type TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	status TEXT NOT NULL, 
	secret_id INTEGER, 
	request_message_id BIGINT, 
	created_at DATETIME NOT NULL, 
	fulfilled_at DATETIME, 
	CONSTRAINT ck_resource_requests_status CHECK (status IN ('pending', 'fulfilled', 'rejected', 'revoked')), 
	CONSTRAINT fk_resource_requests_approval_id FOREIGN KEY(approval_id) REFERENCES approvals (id) ON DELETE CASCADE, 
	CONSTRAINT fk_resource_requests_requester_agent_id FOREIGN KEY(requester_agent_id) REFERENCES agents (id) ON DELETE CASCADE, 
	CONSTRAINT fk_resource_requests_secret_id FOREIGN KEY(secret_id) REFERENCES secrets (id) ON DELETE SET NULL, 
	CONSTRAINT fk_resource_requests_task_id FOREIGN KEY(task_id) REFERENCES tasks (id) ON DELETE CASCADE
);
CREATE TABLE run_attachments (
	run_id TEXT NOT NULL, 
	attachment_id TEXT NOT NULL, 
	CONSTRAINT pk_run_attachments PRIMARY KEY (run_id, attachment_id), 
	CONSTRAINT fk_run_attachments_run_id FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE, 
	CONSTRAINT fk_run_attachments_attachment_id FOREIGN KEY(attachment_id) REFERENCES attachments (id) ON DELETE CASCADE
);
CREATE TABLE "runs" (
	id TEXT NOT NULL, 
	user_id TEXT NOT NULL, 
	agent_id INTEGER, 
	goal_id INTEGER, 
	task_id INTEGER, 
	role TEXT NOT NULL, 
	attempt INTEGER, 
	status TEXT NOT NULL, 
	fence BIGINT DEFAULT 0 NOT NULL, 
	attention BOOLEAN DEFAULT 0 NOT NULL, 
	step_count BIGINT DEFAULT 0 NOT NULL, 
	model_calls BIGINT DEFAULT 0 NOT NULL, 
	input_tokens BIGINT DEFAULT 0 NOT NULL, 
	output_tokens BIGINT DEFAULT 0 NOT NULL, 
	cost_micros BIGINT DEFAULT 0, 
	started_step_id TEXT, 
	worker TEXT, 
	lease_expires_at DOUBLE, 
	recoveries BIGINT DEFAULT 0 NOT NULL, 
	token_hash TEXT, 
	waiting_for TEXT, 
	waiting_on TEXT, 
	wake_at DOUBLE, 
	deadline_at DOUBLE, 
	created_at DATETIME NOT NULL, 
	started_at DATETIME, 
	finished_at DATETIME, 
	pruned_at DATETIME, 
	model TEXT NOT NULL, 
	credential TEXT NOT NULL, 
	harness TEXT NOT NULL, 
	config_hash TEXT NOT NULL, 
	max_steps INTEGER, 
	needs TEXT DEFAULT '' NOT NULL, 
	auto_approve BOOLEAN DEFAULT 0 NOT NULL, 
	workdir TEXT NOT NULL, 
	limit_keys JSON NOT NULL, 
	forked_from_run_id TEXT, 
	forked_at_step INTEGER, 
	config JSON NOT NULL, 
	tool_schemas JSON, 
	system_prompt TEXT NOT NULL, 
	prompt TEXT NOT NULL, 
	reason TEXT, 
	error TEXT, 
	final_answer TEXT, brief JSON, allow_json JSON, continued_from_run_id TEXT, follow_up TEXT, workspace TEXT, folder_turn TEXT, base_tree TEXT, head_tree TEXT, changes_json JSON, thread TEXT, thread_position INTEGER, thread_offset BIGINT, history_start BIGINT, context_json JSON, paused BOOLEAN DEFAULT 0 NOT NULL, estimated_micros BIGINT DEFAULT 0 NOT NULL, is_trial BOOLEAN DEFAULT 0 NOT NULL, 
	CONSTRAINT pk_runs PRIMARY KEY (id), 
	CONSTRAINT ck_runs_role CHECK (role IN ('solo', 'work', 'plan', 'review', 'check', 'merge', 'apply')), 
	CONSTRAINT ck_runs_status CHECK (status IN ('pending', 'running', 'waiting', 'succeeded', 'failed', 'cancelled')), 
	CONSTRAINT fk_runs_agent_id FOREIGN KEY(agent_id) REFERENCES agents (id) ON DELETE SET NULL, 
	CONSTRAINT fk_runs_goal_id FOREIGN KEY(goal_id) REFERENCES goals (id) ON DELETE CASCADE, 
	CONSTRAINT fk_runs_task_id FOREIGN KEY(task_id) REFERENCES tasks (id) ON DELETE SET NULL, 
	CONSTRAINT fk_runs_user_id FOREIGN KEY(user_id) REFERENCES users (id) ON DELETE CASCADE
);
INSERT INTO "runs" VALUES('01a2feaf-1c16-7340-af12-8f3c85328387','01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,NULL,NULL,'solo',NULL,'succeeded',1,0,3,1,682,21,1574,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:18.448981','2027-01-10 08:20:18.448981','2027-01-10 08:20:19.348338',NULL,'openai-chat:scripted','openai','builtin','536884207cb3ec0c3753f477e0dec64f0883b4b580b1a88efb5bc49db2e290dc',50,'',0,'/WORKDIR','["run:01a2feaf-1c16-7340-af12-8f3c85328387","agent:1","user:01a2feaf-1b6f-763e-88e3-79d7e39407c7"]',NULL,NULL,'{"agent":"greeter","tools":[],"grant":{"tools":[],"mcp_servers":[],"models":["openai-chat:scripted"],"harnesses":[],"secrets":[],"skills":[],"tier":"assisted"},"subagents":[],"command":[],"model_written":false,"edit_count":0,"own_tools":false}','[]','','Greet',NULL,NULL,'Hello.',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,1216,0);
INSERT INTO "runs" VALUES('01a2feaf-204b-70ee-a482-b8cc51e196c9','01a2feaf-1b6f-763e-88e3-79d7e39407c7',2,1,1,'plan',0,'succeeded',5,0,3,2,3538,40,7476,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:19.621371','2027-01-10 08:20:19.756163','2027-01-10 08:20:20.874619',NULL,'openai-chat:scripted','openai','builtin','29e3e06f3a5b9fb6f5d0aa6b2a2fe80a8826851dd464136d3a3c5cf301078da9',50,'',0,'/WORKDIR','["goal:1","agent:2","user:01a2feaf-1b6f-763e-88e3-79d7e39407c7"]',NULL,NULL,'{"agent":"coordinator","tools":["list_files","search_files","read_file"],"grant":{"tools":["calculate","delete_file","edit_file","list_files","move_file","read_file","search_files","write_file"],"mcp_servers":[],"models":["openai-chat:scripted"],"harnesses":[],"secrets":[],"skills":[],"tier":"assisted"},"subagents":[],"command":[],"model_written":false,"edit_count":0,"closing":false,"baseline":false}','[{"name":"propose_plan","description":"Propose tasks, and any new agents that they need, for the owner to approve. Returns when there is news.","parameters":{"properties":{"agents":{"items":{"description":"A specialist. List only the tools that its tasks need.","properties":{"autonomy_tier":{"enum":["supervised","assisted","autonomous"],"type":"string"},"command":{"items":{"type":"string"},"type":"array"},"harness":{"default":"builtin","enum":["builtin","command","claude-code","codex","external"],"type":"string"},"max_steps":{"maximum":1000000,"minimum":1,"type":"integer"},"mcp_servers":{"items":{"type":"string"},"type":"array"},"model":{"type":"string"},"name":{"pattern":"^\\w[\\w .-]*$","type":"string"},"secrets":{"items":{"type":"string"},"type":"array"},"skills":{"items":{"type":"string"},"type":"array"},"subagents":{"items":{"pattern":"^\\w[\\w .-]*$","type":"string"},"type":"array"},"system_prompt":{"type":"string"},"tools":{"items":{"enum":["calculate","delete_file","edit_file","list_files","move_file","read_file","search_files","write_file"],"type":"string"},"type":"array"}},"required":["name"],"type":"object"},"type":"array"},"tasks":{"items":{"description":"A piece of work. It starts once the tasks in `after` are done, and is given their results.","properties":{"acceptance_criteria":{"type":"string"},"after":{"items":{"pattern":"^\\w[\\w .-]*$","type":"string"},"type":"array"},"agent":{"pattern":"^\\w[\\w .-]*$","type":"string"},"billing_code":{"type":"string"},"budget":{"description":"Dollars, such as 0.50.","type":"number"},"budget_tokens":{"type":"integer"},"description":{"type":"string"},"heartbeat":{"properties":{"interval_sec":{"maximum":31622400,"minimum":1,"type":"number"},"max_budget":{"description":"Dollars, such as 0.50.","type":"number"},"source":{"default":"task_timer","enum":["task_assignment","task_timer","verification_requested"],"type":"string"}},"type":"object"},"key":{"pattern":"^\\w[\\w .-]*$","type":"string"},"max_attempts":{"default":3,"maximum":100,"minimum":1,"type":"integer"},"tasks":{"items":{"description":"A piece of work. It starts once the tasks in `after` are done, and is given their results.","properties":{"acceptance_criteria":{"type":"string"},"after":{"items":{"pattern":"^\\w[\\w .-]*$","type":"string"},"type":"array"},"agent":{"pattern":"^\\w[\\w .-]*$","type":"string"},"billing_code":{"type":"string"},"budget":{"description":"Dollars, such as 0.50.","type":"number"},"budget_tokens":{"type":"integer"},"description":{"type":"string"},"heartbeat":{"properties":{"interval_sec":{"maximum":31622400,"minimum":1,"type":"number"},"max_budget":{"description":"Dollars, such as 0.50.","type":"number"},"source":{"default":"task_timer","enum":["task_assignment","task_timer","verification_requested"],"type":"string"}},"type":"object"},"key":{"pattern":"^\\w[\\w .-]*$","type":"string"},"max_attempts":{"default":3,"maximum":100,"minimum":1,"type":"integer"},"title":{"type":"string"},"verifier":{"description":"How a task is checked: by a shell command that exits 0, by another agent, or not at all (auto).","properties":{"agent":{"pattern":"^\\w[\\w .-]*$","type":"string"},"cmd":{"type":"string"},"cwd":{"type":"string"},"kind":{"default":"auto","enum":["auto","command","peer"],"type":"string"},"protect":{"items":{"type":"string"},"type":"array"},"timeout_sec":{"default":300,"maximum":86400,"minimum":1,"type":"integer"}},"type":"object"}},"required":["key","title"],"type":"object"},"type":"array"},"title":{"type":"string"},"verifier":{"description":"How a task is checked: by a shell command that exits 0, by another agent, or not at all (auto).","properties":{"agent":{"pattern":"^\\w[\\w .-]*$","type":"string"},"cmd":{"type":"string"},"cwd":{"type":"string"},"kind":{"default":"auto","enum":["auto","command","peer"],"type":"string"},"protect":{"items":{"type":"string"},"type":"array"},"timeout_sec":{"default":300,"maximum":86400,"minimum":1,"type":"integer"}},"type":"object"}},"required":["key","title"],"type":"object"},"type":"array"}},"type":"object"},"incidental":false},{"name":"list_files","description":"List the files in a folder and below. Ignored paths are left out unless named.","parameters":{"properties":{"glob":{"description":"Such as src/**/*.py","type":"string"},"path":{"type":"string"}},"type":"object"},"incidental":true},{"name":"search_files","description":"Find lines by plain text in any case, or by a case-sensitive regex. Ignored paths are left out unless named.","parameters":{"properties":{"context":{"description":"Lines around each match.","type":"integer"},"glob":{"type":"string"},"path":{"type":"string"},"query":{"minLength":1,"type":"string"},"regex":{"type":"boolean"}},"required":["query"],"type":"object"},"incidental":true},{"name":"read_file","description":"Read a text file, image or PDF. Each line starts with its number and |, which are not in the file.","parameters":{"properties":{"limit":{"description":"How many lines.","type":"integer"},"line":{"description":"First line.","type":"integer"},"path":{"type":"string"}},"required":["path"],"type":"object"},"incidental":true},{"name":"read_output","description":"Read more of an earlier tool result that was cut short.","parameters":{"properties":{"offset":{"default":0,"minimum":0,"type":"integer"},"step":{"minimum":0,"type":"integer"}},"required":["step"],"type":"object"},"incidental":true}]','You coordinate a team of agents. You plan; they do the work.
Call propose_plan with the fewest tasks that reach the goal: often one. An agent can look around and run its check, so those need no task. It sees only the goal, its own task and the results of those in its `after`. Other tasks run at the same time, in the same folder. Give an agent the tools that it needs, and autonomy_tier "assisted" if it should write files without asking.
propose_plan returns when there is news. If a task failed, propose only what is still needed: a task with its key replaces it and keeps its verifier, and otherwise it is dropped with all that waited for it. If the goal can''t be reached, say why and stop. When all is done, sum up the outcome in a few sentences.','You may hand out:
tools: calculate, delete_file, edit_file, list_files, move_file, read_file, search_files, write_file
autonomy_tier: at most assisted
budget: $5.00 in all

The goal:
Write the notes',NULL,NULL,'The notes are written.','{"project":"Working folder: /WORKDIR\nPlatform: Linux\nDate: 2027-01-10\n\nThere are no files yet.","state":""}',NULL,NULL,NULL,'copy',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0);
INSERT INTO "runs" VALUES('01a2feaf-2314-772a-8782-49ad55428a3e','01a2feaf-1b6f-763e-88e3-79d7e39407c7',3,1,2,'work',1,'succeeded',2,0,3,2,1034,40,2468,'01a2feaf-23ac-716a-b06e-564b4802bd42',NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.281426','2027-01-10 08:20:20.432574','2027-01-10 08:20:20.596467',NULL,'openai-chat:scripted','openai','builtin','37d3bdca0c8bd2bb64e6738863c05a358bdc30424c917a6196dd45f523f34322',50,'',0,'/WORKDIR','["task:2","goal:1","agent:3","user:01a2feaf-1b6f-763e-88e3-79d7e39407c7"]',NULL,NULL,'{"agent":"writer","tools":["write_file"],"grant":{"tools":["write_file"],"mcp_servers":[],"models":["openai-chat:scripted"],"harnesses":[],"secrets":[],"skills":[],"tier":"assisted"},"subagents":[],"command":[],"model_written":true,"edit_count":0,"baseline":true}','[{"name":"write_file","description":"Create a file, or replace one that you have read in full.","parameters":{"properties":{"content":{"type":"string"},"path":{"type":"string"}},"required":["path","content"],"type":"object"},"incidental":false},{"name":"fail_task","description":"Give the task up, because it can''t be done. Say why.","parameters":{"properties":{"reason":{"type":"string"}},"required":["reason"],"type":"object"},"incidental":true},{"name":"request_resource","description":"Ask the owner for a secret that you lack. It reaches your commands as an environment variable.","parameters":{"properties":{"name":{"description":"Its environment variable, such as GITHUB_TOKEN.","type":"string"},"reason":{"type":"string"},"type":{"default":"secret","type":"string"}},"required":["name","reason"],"type":"object"},"incidental":true},{"name":"send_message","description":"Write to another agent of this goal, or post a note for the owner.","parameters":{"properties":{"text":{"type":"string"},"to":{"description":"An agent''s name or a task''s key. Leave it out to post to the channel.","type":"string"}},"required":["text"],"type":"object"},"incidental":true},{"name":"read_output","description":"Read more of an earlier tool result that was cut short.","parameters":{"properties":{"offset":{"default":0,"minimum":0,"type":"integer"},"step":{"minimum":0,"type":"integer"}},"required":["step"],"type":"object"},"incidental":true}]','You are writer.','The team''s goal:
Write the notes

Your task:
draft',NULL,NULL,'Drafted.','{"project":"Working folder: /WORKDIR\nPlatform: Linux\nDate: 2027-01-10\n\nRead the code before you change it. Fix causes, in the project''s own style, and change no more than needed.","state":""}',NULL,NULL,NULL,'copy',NULL,'4b825dc642cb6eb9a060e54bf8d69288fbee4904','3bf102594776c97db123a693ff639d13a38ea2e3','[{"path":"NOTES.md","status":"added","added":2,"removed":0}]',NULL,NULL,NULL,NULL,NULL,0,0,0);
INSERT INTO "runs" VALUES('01a2feaf-240b-70ae-af2d-2ae77747f2c3','01a2feaf-1b6f-763e-88e3-79d7e39407c7',4,1,2,'review',1,'succeeded',2,0,2,1,275,20,750,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.596467','2027-01-10 08:20:20.631367','2027-01-10 08:20:20.665541',NULL,'openai-chat:scripted','openai','builtin','9ebdc3884f0a3c05e8999b8eccc589ed743a7e4cc7b3ecbd461bc1d66b6a664a',50,'',0,'/WORKDIR','["task:2","goal:1","agent:4","user:01a2feaf-1b6f-763e-88e3-79d7e39407c7"]',NULL,NULL,'{"agent":"judge","tools":[],"grant":{"tools":[],"mcp_servers":[],"models":["openai-chat:scripted"],"harnesses":[],"secrets":[],"skills":[],"tier":"supervised"},"subagents":[],"command":[],"model_written":true,"edit_count":0,"verifier":{"kind":"peer","cmd":null,"cwd":null,"timeout_sec":300,"protect":[],"editable":[],"recheck":true,"agent_id":4,"model_written":true,"frozen":null}}','[{"name":"verify_task","description":"Give your verdict on the work. This ends your review.","parameters":{"properties":{"passed":{"type":"boolean"},"reason":{"description":"What you checked and found. If you reject, say what must change.","type":"string"}},"required":["reason","passed"],"type":"object"},"incidental":false},{"name":"read_output","description":"Read more of an earlier tool result that was cut short.","parameters":{"properties":{"offset":{"default":0,"minimum":0,"type":"integer"},"step":{"minimum":0,"type":"integer"}},"required":["step"],"type":"object"},"incidental":true}]','You are judge.','The team''s goal:
Write the notes

The task to check:
draft

It is accepted if:
It does what the task says.

What was reported:
Drafted.

Tool calls on record:
write_file

Your task:
Check the work itself, not only the report. Then call verify_task with your verdict.',NULL,NULL,'Passed: I looked.',NULL,NULL,NULL,NULL,'copy',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0);
INSERT INTO "runs" VALUES('01a2feaf-2443-72e9-aba8-9a7e072a4f90','01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,1,2,'merge',1,'succeeded',2,0,0,0,0,0,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.665541','2027-01-10 08:20:20.684706','2027-01-10 08:20:20.705395',NULL,'','','builtin','8b21acb4cbddde8c0fe65d76289865a2d680e8e8e7ec36545ae26a72bf45e486',50,'',0,'/WORKDIR','["task:2","goal:1","user:01a2feaf-1b6f-763e-88e3-79d7e39407c7"]',NULL,NULL,'{"agent":null,"tools":[],"grant":{"tools":[],"mcp_servers":[],"models":[],"harnesses":[],"secrets":[],"skills":[],"tier":"supervised"},"subagents":[],"command":[],"model_written":false,"edit_count":0,"tasks":[[2,1]],"verified":true}',NULL,'','Merge draft',NULL,NULL,'Merged.',NULL,NULL,NULL,NULL,'copy',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0);
INSERT INTO "runs" VALUES('01a2feaf-247c-72db-9661-3ddb3d1a2962','01a2feaf-1b6f-763e-88e3-79d7e39407c7',3,1,3,'work',1,'succeeded',2,0,1,1,499,20,1198,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.705395','2027-01-10 08:20:20.741292','2027-01-10 08:20:20.791834',NULL,'openai-chat:scripted','openai','builtin','37d3bdca0c8bd2bb64e6738863c05a358bdc30424c917a6196dd45f523f34322',50,'',0,'/WORKDIR','["goal:1","agent:3","user:01a2feaf-1b6f-763e-88e3-79d7e39407c7"]',NULL,NULL,'{"agent":"writer","tools":["write_file"],"grant":{"tools":["write_file"],"mcp_servers":[],"models":["openai-chat:scripted"],"harnesses":[],"secrets":[],"skills":[],"tier":"assisted"},"subagents":[],"command":[],"model_written":true,"edit_count":0}','[{"name":"write_file","description":"Create a file, or replace one that you have read in full.","parameters":{"properties":{"content":{"type":"string"},"path":{"type":"string"}},"required":["path","content"],"type":"object"},"incidental":false},{"name":"fail_task","description":"Give the task up, because it can''t be done. Say why.","parameters":{"properties":{"reason":{"type":"string"}},"required":["reason"],"type":"object"},"incidental":true},{"name":"request_resource","description":"Ask the owner for a secret that you lack. It reaches your commands as an environment variable.","parameters":{"properties":{"name":{"description":"Its environment variable, such as GITHUB_TOKEN.","type":"string"},"reason":{"type":"string"},"type":{"default":"secret","type":"string"}},"required":["name","reason"],"type":"object"},"incidental":true},{"name":"send_message","description":"Write to another agent of this goal, or post a note for the owner.","parameters":{"properties":{"text":{"type":"string"},"to":{"description":"An agent''s name or a task''s key. Leave it out to post to the channel.","type":"string"}},"required":["text"],"type":"object"},"incidental":true},{"name":"read_output","description":"Read more of an earlier tool result that was cut short.","parameters":{"properties":{"offset":{"default":0,"minimum":0,"type":"integer"},"step":{"minimum":0,"type":"integer"}},"required":["step"],"type":"object"},"incidental":true}]','You are writer.','The team''s goal:
Write the notes

Results of the tasks before yours:
- draft (draft): Drafted.

Your task:
trim',NULL,NULL,'trim is done','{"project":"Working folder: /WORKDIR\nPlatform: Linux\nDate: 2027-01-10\n\nRead the code before you change it. Fix causes, in the project''s own style, and change no more than needed.","state":""}',NULL,NULL,NULL,'copy',NULL,'3bf102594776c97db123a693ff639d13a38ea2e3','3bf102594776c97db123a693ff639d13a38ea2e3','[]',NULL,NULL,NULL,NULL,NULL,0,0,0);
INSERT INTO "runs" VALUES('01a2feaf-2512-73ca-a5a5-8d1ef78e94f7','01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,1,1,'apply',1,'succeeded',2,0,1,0,0,0,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.874619','2027-01-10 08:20:20.893072','2027-01-10 08:20:20.951126',NULL,'','','builtin','8b21acb4cbddde8c0fe65d76289865a2d680e8e8e7ec36545ae26a72bf45e486',50,'',0,'/WORKDIR','["goal:1","user:01a2feaf-1b6f-763e-88e3-79d7e39407c7"]',NULL,NULL,'{"agent":null,"tools":[],"grant":{"tools":[],"mcp_servers":[],"models":[],"harnesses":[],"secrets":[],"skills":[],"tier":"supervised"},"subagents":[],"command":[],"model_written":false,"edit_count":0,"workspace":"goal:1","action":"apply","asked":false,"completes":true,"was":"unapplied"}',NULL,'','Apply the change of goal 1 in /WORKDIR',NULL,NULL,'Applied the change to 1 file in /WORKDIR.',NULL,NULL,NULL,NULL,NULL,NULL,'4b825dc642cb6eb9a060e54bf8d69288fbee4904','3bf102594776c97db123a693ff639d13a38ea2e3','[{"path":"NOTES.md","status":"added","added":2,"removed":0}]',NULL,NULL,NULL,NULL,NULL,0,0,0);
INSERT INTO "runs" VALUES('01a2feaf-258e-7338-9c5b-7d5fc4744ae6','01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,NULL,NULL,'solo',NULL,'succeeded',0,0,0,0,0,0,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:21.004564',NULL,'2027-01-10 08:20:21.004564',NULL,'','','recorded','',NULL,'',0,'','["eval:1"]',NULL,NULL,'{"agent":null,"tools":[],"grant":{"tools":[],"mcp_servers":[],"models":[],"harnesses":[],"secrets":[],"skills":[],"tier":"supervised"}}',NULL,'','Hi',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,1);
INSERT INTO "runs" VALUES('01a2feaf-25b1-72a8-b432-11649feca810','01a2feaf-1b6f-763e-88e3-79d7e39407c7',5,2,5,'work',1,'waiting',2,0,0,0,0,0,0,NULL,NULL,NULL,0,NULL,'budget','goal:2',NULL,NULL,'2027-01-10 08:20:21.023565','2027-01-10 08:20:21.073782',NULL,NULL,'openai-chat:scripted','openai','builtin','aa44cc1986111f13a6f34ed3b053760679d570baff0925e2a4121389fca1fa58',50,'',0,'/WORKDIR','["goal:2","agent:5","user:01a2feaf-1b6f-763e-88e3-79d7e39407c7"]',NULL,NULL,'{"agent":"ann","tools":["calculate"],"grant":{"tools":["calculate"],"mcp_servers":[],"models":["openai-chat:scripted"],"harnesses":[],"secrets":[],"skills":[],"tier":"assisted"},"subagents":[],"command":[],"model_written":false,"edit_count":0}','[{"name":"calculate","description":"Work out an arithmetic expression exactly.","parameters":{"properties":{"expression":{"description":"Such as (12.50 + 7.25) * 3","type":"string"}},"required":["expression"],"type":"object"},"incidental":false},{"name":"fail_task","description":"Give the task up, because it can''t be done. Say why.","parameters":{"properties":{"reason":{"type":"string"}},"required":["reason"],"type":"object"},"incidental":true},{"name":"request_resource","description":"Ask the owner for a secret that you lack. It reaches your commands as an environment variable.","parameters":{"properties":{"name":{"description":"Its environment variable, such as GITHUB_TOKEN.","type":"string"},"reason":{"type":"string"},"type":{"default":"secret","type":"string"}},"required":["name","reason"],"type":"object"},"incidental":true},{"name":"send_message","description":"Write to another agent of this goal, or post a note for the owner.","parameters":{"properties":{"text":{"type":"string"},"to":{"description":"An agent''s name or a task''s key. Leave it out to post to the channel.","type":"string"}},"required":["text"],"type":"object"},"incidental":true},{"name":"read_output","description":"Read more of an earlier tool result that was cut short.","parameters":{"properties":{"offset":{"default":0,"minimum":0,"type":"integer"},"step":{"minimum":0,"type":"integer"}},"required":["step"],"type":"object"},"incidental":true}]','You are ann.','The team''s goal:
The job

Your task:
add','The budget of goal 2 can''t hold the next call, which may take $0.006956: $0.00 of $0.00 is spent.',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0);
INSERT INTO "runs" VALUES('01a2feaf-25f9-7565-83b2-5d73e48a2173','01a2feaf-1b6f-763e-88e3-79d7e39407c7',6,NULL,NULL,'solo',NULL,'waiting',2,0,1,1,238,20,676,NULL,NULL,NULL,0,NULL,'approval','01a2feaf-2626-7032-a956-015cc63e828e',NULL,NULL,'2027-01-10 08:20:21.112550','2027-01-10 08:20:21.112550',NULL,NULL,'openai-chat:scripted','openai','builtin','0ab93fa16e8bde16942185d4569b98843094bb8337b0402ce44982bb461ac310',50,'',0,'/WORKDIR','["run:01a2feaf-25f9-7565-83b2-5d73e48a2173","agent:6","user:01a2feaf-1b6f-763e-88e3-79d7e39407c7"]',NULL,NULL,'{"agent":"runner","tools":["shell"],"grant":{"tools":["shell"],"mcp_servers":[],"models":["openai-chat:scripted"],"harnesses":[],"secrets":["TOKEN"],"skills":[],"tier":"assisted"},"subagents":[],"command":[],"model_written":false,"edit_count":0,"own_tools":false}','[{"name":"shell","description":"Run a bash command in the working folder. Only that folder lasts: background processes and /tmp end with it.","parameters":{"properties":{"command":{"type":"string"}},"required":["command"],"type":"object"},"incidental":false},{"name":"read_output","description":"Read more of an earlier tool result that was cut short.","parameters":{"properties":{"offset":{"default":0,"minimum":0,"type":"integer"},"step":{"minimum":0,"type":"integer"}},"required":["step"],"type":"object"},"incidental":true}]','','Measure the secret','It waits for approval 2: runner wants to call shell',NULL,NULL,'{"project":"Working folder: /WORKDIR\nPlatform: Linux\nDate: 2027-01-10\n\nFiles:\nNOTES.md\n\nRead the code before you change it. Fix causes, in the project''s own style, and change no more than needed.","state":""}',NULL,NULL,NULL,'in_place',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,0,0);
CREATE TABLE secrets (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	name TEXT NOT NULL, 
	scope_type TEXT NOT NULL, 
	scope_id TEXT NOT NULL, 
	value_blob BLOB NOT NULL, 
	created_by TEXT NOT NULL, 
	created_at DATETIME NOT NULL, 
	revoked_at DATETIME, 
	last_used_at DATETIME, 
	CONSTRAINT ck_secrets_scope_type CHECK (scope_type IN ('user', 'agent', 'task')), 
	CONSTRAINT fk_secrets_created_by FOREIGN KEY(created_by) REFERENCES users (id) ON DELETE CASCADE
);
INSERT INTO "secrets" VALUES(1,'TOKEN','user','01a2feaf-1b6f-763e-88e3-79d7e39407c7',X'BDE6A7968BD832670291770A8FB277B664A20389612FCBBD7D293180F2B2DBFFCFCB6D0546EA6153514DE3C9D5927CA2F4D83CABC85172C15E5BCDEA','01a2feaf-1b6f-763e-88e3-79d7e39407c7','2027-01-10 08:20:19.432957',NULL,NULL);
CREATE TABLE served_tiers (
	id TEXT NOT NULL, 
	tier TEXT NOT NULL, 
	seen_at DATETIME NOT NULL, 
	CONSTRAINT pk_served_tiers PRIMARY KEY (id)
);
CREATE TABLE steps (
	id TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	step_index INTEGER NOT NULL, 
	step_type TEXT NOT NULL, 
	turn INTEGER, 
	tool_name TEXT, 
	call_step_id TEXT, 
	is_error BOOLEAN DEFAULT 0 NOT NULL, 
	model TEXT, 
	input_tokens INTEGER, 
	output_tokens INTEGER, 
	cost_micros BIGINT, 
	metering TEXT, 
	first_tool TEXT, 
	latency_ms INTEGER, 
	started_at DATETIME, 
	created_at DATETIME NOT NULL, 
	usage JSON, 
	extra JSON, 
	tool_input JSON, 
	content TEXT, 
	tool_output TEXT, 
	CONSTRAINT pk_steps PRIMARY KEY (id), 
	CONSTRAINT ck_steps_metering CHECK (metering IN ('measured', 'estimated', 'self_reported')), 
	CONSTRAINT ck_steps_step_type CHECK (step_type IN ('thought', 'tool_call', 'tool_result', 'final_answer', 'error', 'message')), 
	CONSTRAINT fk_steps_run_id FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE, 
	CONSTRAINT uq_steps_run_id_step_index UNIQUE (run_id, step_index)
);
INSERT INTO "steps" VALUES('01a2feaf-1c3e-742c-b102-b04792c7e4f3','01a2feaf-1c16-7340-af12-8f3c85328387',0,'error',NULL,NULL,NULL,1,'openai-chat:scripted',608,0,1216,'estimated',NULL,3,'2027-01-10 08:20:18.610043','2027-01-10 08:20:18.622454',NULL,'{"status":null,"retryable":"outage"}',NULL,'The call to openai-chat:scripted was lost in flight (Server disconnected).',NULL);
INSERT INTO "steps" VALUES('01a2feaf-1eef-74fa-ae2a-3ebbe03a7b73','01a2feaf-1c16-7340-af12-8f3c85328387',1,'thought',NULL,NULL,NULL,0,'openai-chat:scripted',37,1,84,'measured',NULL,6,'2027-01-10 08:20:19.303528','2027-01-10 08:20:19.311747','{"prompt_tokens":37,"completion_tokens":1,"total_tokens":38}','{"probe":true}',NULL,'openai-chat:scripted answers again.',NULL);
INSERT INTO "steps" VALUES('01a2feaf-1f13-7139-9911-5ef53b5ed104','01a2feaf-1c16-7340-af12-8f3c85328387',2,'final_answer',1,NULL,NULL,0,'openai-chat:scripted',37,20,274,'measured',NULL,6,'2027-01-10 08:20:19.338097','2027-01-10 08:20:19.347876','{"prompt_tokens":37,"completion_tokens":20,"total_tokens":57}',NULL,NULL,'Hello.',NULL);
INSERT INTO "steps" VALUES('01a2feaf-21f3-74cc-9725-9dade8038bcd','01a2feaf-204b-70ee-a482-b8cc51e196c9',0,'tool_call',1,'propose_plan',NULL,0,'openai-chat:scripted',1673,20,3546,'measured','propose_plan',13,'2027-01-10 08:20:20.063572','2027-01-10 08:20:20.083873','{"prompt_tokens":1673,"completion_tokens":20,"total_tokens":1693}','{"call_id":"call_2"}','{"agents":[{"name":"writer","system_prompt":"You are writer.","tools":["write_file"],"autonomy_tier":"assisted"},{"name":"judge","system_prompt":"You are judge.","tools":[]}],"tasks":[{"key":"draft","title":"draft","agent":"writer","budget":1,"billing_code":"docs","verifier":{"kind":"peer","agent":"judge"}},{"key":"trim","title":"trim","agent":"writer","after":["draft"]}]}',NULL,NULL);
INSERT INTO "steps" VALUES('01a2feaf-23ac-716a-b06e-564b4802bd42','01a2feaf-2314-772a-8782-49ad55428a3e',0,'tool_call',1,'write_file',NULL,0,'openai-chat:scripted',483,20,1166,'measured','write_file',5,'2027-01-10 08:20:20.517048','2027-01-10 08:20:20.524720','{"prompt_tokens":483,"completion_tokens":20,"total_tokens":503}','{"call_id":"call_4"}','{"path":"NOTES.md","content":"Café ☕\n''quoted''"}',NULL,NULL);
INSERT INTO "steps" VALUES('01a2feaf-23dd-710f-b9cc-2919c9611c3b','01a2feaf-2314-772a-8782-49ad55428a3e',1,'tool_result',NULL,'write_file','01a2feaf-23ac-716a-b06e-564b4802bd42',0,NULL,NULL,NULL,NULL,NULL,NULL,41,'2027-01-10 08:20:20.532653','2027-01-10 08:20:20.573411',NULL,'{"file":"NOTES.md","sha256":"bcf68334938a2514c50f56ecc13cc11f62c20006d01b6f75c6554b0ccfc622cd","tree":"3bf102594776c97db123a693ff639d13a38ea2e3"}',NULL,NULL,'Wrote 18 bytes to NOTES.md.');
INSERT INTO "steps" VALUES('01a2feaf-23e7-7479-a40b-807a37096467','01a2feaf-2314-772a-8782-49ad55428a3e',2,'final_answer',2,NULL,NULL,0,'openai-chat:scripted',551,20,1302,'measured',NULL,6,'2027-01-10 08:20:20.575096','2027-01-10 08:20:20.583681','{"prompt_tokens":551,"completion_tokens":20,"total_tokens":571}',NULL,NULL,'Drafted.',NULL);
INSERT INTO "steps" VALUES('01a2feaf-2431-74ea-97e2-ff33f2373f11','01a2feaf-240b-70ae-af2d-2ae77747f2c3',0,'tool_call',1,'verify_task',NULL,0,'openai-chat:scripted',275,20,750,'measured','verify_task',7,'2027-01-10 08:20:20.647733','2027-01-10 08:20:20.657735','{"prompt_tokens":275,"completion_tokens":20,"total_tokens":295}','{"call_id":"call_7"}','{"passed":true,"reason":"I looked."}',NULL,NULL);
INSERT INTO "steps" VALUES('01a2feaf-243a-706f-a200-2a891030f4d9','01a2feaf-240b-70ae-af2d-2ae77747f2c3',1,'tool_result',NULL,'verify_task','01a2feaf-2431-74ea-97e2-ff33f2373f11',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.666582',NULL,NULL,NULL,NULL,'The verdict is recorded.');
INSERT INTO "steps" VALUES('01a2feaf-24ab-7361-942c-5fccdff48ae6','01a2feaf-247c-72db-9661-3ddb3d1a2962',0,'final_answer',1,NULL,NULL,0,'openai-chat:scripted',499,20,1198,'measured',NULL,6,'2027-01-10 08:20:20.771912','2027-01-10 08:20:20.779872','{"prompt_tokens":499,"completion_tokens":20,"total_tokens":519}',NULL,NULL,'trim is done',NULL);
INSERT INTO "steps" VALUES('01a2feaf-24d5-7714-9a57-4c039a44b69b','01a2feaf-204b-70ee-a482-b8cc51e196c9',1,'tool_result',NULL,'propose_plan','01a2feaf-21f3-74cc-9725-9dade8038bcd',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.821425',NULL,NULL,NULL,NULL,'All the work is done. Sum up the outcome for the owner; propose nothing more.
- draft (draft): Drafted.
- trim (trim): trim is done');
INSERT INTO "steps" VALUES('01a2feaf-2503-77d7-b4d1-da7c353b2617','01a2feaf-204b-70ee-a482-b8cc51e196c9',2,'final_answer',2,NULL,NULL,0,'openai-chat:scripted',1865,20,3930,'measured',NULL,5,'2027-01-10 08:20:20.860776','2027-01-10 08:20:20.867876','{"prompt_tokens":1865,"completion_tokens":20,"total_tokens":1885}',NULL,NULL,'The notes are written.',NULL);
INSERT INTO "steps" VALUES('01a2feaf-255c-76ae-a0ff-5742fbbabd69','01a2feaf-2512-73ca-a5a5-8d1ef78e94f7',0,'final_answer',NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'2027-01-10 08:20:20.956421',NULL,NULL,NULL,'Applied the change to 1 file in /WORKDIR.',NULL);
INSERT INTO "steps" VALUES('01a2feaf-2626-7032-a956-015cc63e828e','01a2feaf-25f9-7565-83b2-5d73e48a2173',0,'tool_call',1,'shell',NULL,0,'openai-chat:scripted',238,20,676,'measured','shell',6,'2027-01-10 08:20:21.150610','2027-01-10 08:20:21.158862','{"prompt_tokens":238,"completion_tokens":20,"total_tokens":258}','{"call_id":"call_11"}','{"command":"printf %s \"$TOKEN\" | wc -c"}',NULL,NULL);
CREATE TABLE task_deps (
	task_id INTEGER NOT NULL, 
	after_id INTEGER NOT NULL, 
	CONSTRAINT pk_task_deps PRIMARY KEY (task_id, after_id), 
	CONSTRAINT fk_task_deps_after_id FOREIGN KEY(after_id) REFERENCES tasks (id) ON DELETE CASCADE, 
	CONSTRAINT fk_task_deps_task_id FOREIGN KEY(task_id) REFERENCES tasks (id) ON DELETE CASCADE
);
INSERT INTO "task_deps" VALUES(1,2);
INSERT INTO "task_deps" VALUES(1,3);
INSERT INTO "task_deps" VALUES(3,2);
INSERT INTO "task_deps" VALUES(4,5);
CREATE TABLE tasks (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	goal_id INTEGER NOT NULL, 
	parent_task_id INTEGER, 
	"key" TEXT NOT NULL, 
	ancestry_json JSON NOT NULL, 
	depth BIGINT DEFAULT 0 NOT NULL, 
	title TEXT NOT NULL, 
	description TEXT NOT NULL, 
	acceptance_criteria TEXT DEFAULT '' NOT NULL, 
	created_by_agent_id INTEGER, 
	created_by_user_id TEXT, 
	approval_id INTEGER, 
	required_agent_id INTEGER, 
	assignee_agent_id INTEGER, 
	status TEXT NOT NULL, 
	is_group BOOLEAN DEFAULT 0 NOT NULL, 
	blockers BIGINT DEFAULT 0 NOT NULL, 
	attempts BIGINT DEFAULT 0 NOT NULL, 
	failures BIGINT DEFAULT 0 NOT NULL, 
	max_attempts INTEGER NOT NULL, 
	retry_of_task_id INTEGER, 
	superseded BOOLEAN DEFAULT 0 NOT NULL, 
	billing_code TEXT, 
	budget_tokens BIGINT, 
	budget_micros BIGINT, 
	spent_tokens BIGINT DEFAULT 0 NOT NULL, 
	spent_micros BIGINT DEFAULT 0 NOT NULL, 
	limit_keys JSON NOT NULL, 
	heartbeat_config_json JSON, 
	verifier_config_json JSON, 
	origin_message_id BIGINT, 
	claim_message_id BIGINT, 
	completion_message_id BIGINT, 
	result TEXT, 
	verified BOOLEAN DEFAULT 0 NOT NULL, 
	failure_reason TEXT, 
	created_at DATETIME NOT NULL, 
	approved_at DATETIME, 
	claimed_at DATETIME, 
	started_at DATETIME, 
	completed_at DATETIME, base_tree TEXT, head_tree TEXT, checked_tree TEXT, dropped_by TEXT, changes_json JSON, conflicts BIGINT DEFAULT 0 NOT NULL, failed_before BOOLEAN, estimated_micros BIGINT DEFAULT 0 NOT NULL, 
	CONSTRAINT ck_tasks_status CHECK (status IN ('proposed', 'approved', 'claimed', 'in_progress', 'awaiting_verification', 'done', 'failed', 'cancelled')), 
	CONSTRAINT ck_tasks_one_creator CHECK ((created_by_agent_id IS NULL) <> (created_by_user_id IS NULL)), 
	CONSTRAINT fk_tasks_approval_id FOREIGN KEY(approval_id) REFERENCES approvals (id) ON DELETE SET NULL, 
	CONSTRAINT fk_tasks_assignee_agent_id FOREIGN KEY(assignee_agent_id) REFERENCES agents (id) ON DELETE SET NULL, 
	CONSTRAINT fk_tasks_created_by_agent_id FOREIGN KEY(created_by_agent_id) REFERENCES agents (id) ON DELETE CASCADE, 
	CONSTRAINT fk_tasks_created_by_user_id FOREIGN KEY(created_by_user_id) REFERENCES users (id) ON DELETE CASCADE, 
	CONSTRAINT fk_tasks_goal_id FOREIGN KEY(goal_id) REFERENCES goals (id) ON DELETE CASCADE, 
	CONSTRAINT fk_tasks_parent_task_id FOREIGN KEY(parent_task_id) REFERENCES tasks (id) ON DELETE CASCADE, 
	CONSTRAINT fk_tasks_required_agent_id FOREIGN KEY(required_agent_id) REFERENCES agents (id) ON DELETE SET NULL, 
	CONSTRAINT fk_tasks_retry_of_task_id FOREIGN KEY(retry_of_task_id) REFERENCES tasks (id) ON DELETE SET NULL
);
INSERT INTO "tasks" VALUES(1,1,NULL,'goal','[]',0,'Write the notes','Write the notes','',NULL,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,NULL,NULL,'done',1,0,1,0,3,NULL,0,NULL,NULL,NULL,3578,7476,'["goal:1"]',NULL,NULL,NULL,NULL,22,'- draft (draft): Drafted.
- trim (trim): trim is done',0,NULL,'2027-01-10 08:20:19.621371','2027-01-10 08:20:20.281426',NULL,NULL,'2027-01-10 08:20:20.791834',NULL,NULL,NULL,NULL,NULL,0,NULL,0);
INSERT INTO "tasks" VALUES(2,1,1,'draft','[{"id":1,"title":"Write the notes"}]',1,'draft','draft','',2,NULL,1,3,3,'done',0,0,1,0,3,NULL,0,'docs',NULL,1000000,1369,3218,'["task:2","goal:1"]',NULL,'{"kind":"peer","cmd":null,"cwd":null,"timeout_sec":300,"protect":[],"editable":[],"recheck":true,"agent_id":4,"model_written":true,"frozen":null}',5,13,16,'Drafted.',1,NULL,'2027-01-10 08:20:20.115368','2027-01-10 08:20:20.281426','2027-01-10 08:20:20.281426','2027-01-10 08:20:20.436094','2027-01-10 08:20:20.705395','4b825dc642cb6eb9a060e54bf8d69288fbee4904','3bf102594776c97db123a693ff639d13a38ea2e3',NULL,NULL,'[{"path":"NOTES.md","status":"added","added":2,"removed":0}]',0,NULL,0);
INSERT INTO "tasks" VALUES(3,1,1,'trim','[{"id":1,"title":"Write the notes"}]',1,'trim','trim','',2,NULL,1,3,3,'done',0,0,1,0,3,NULL,0,NULL,NULL,NULL,519,1198,'["goal:1"]',NULL,NULL,5,17,20,'trim is done',0,NULL,'2027-01-10 08:20:20.115368','2027-01-10 08:20:20.281426','2027-01-10 08:20:20.705395','2027-01-10 08:20:20.745055','2027-01-10 08:20:20.791834','3bf102594776c97db123a693ff639d13a38ea2e3','3bf102594776c97db123a693ff639d13a38ea2e3',NULL,NULL,'[]',0,NULL,0);
INSERT INTO "tasks" VALUES(4,2,NULL,'goal','[]',0,'The job','The job','',NULL,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,NULL,NULL,'approved',1,1,0,0,3,NULL,0,NULL,NULL,NULL,0,0,'["goal:2"]',NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,'2027-01-10 08:20:21.023565','2027-01-10 08:20:21.023565',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,0);
INSERT INTO "tasks" VALUES(5,2,4,'add','[{"id":4,"title":"The job"}]',1,'add','add','',NULL,'01a2feaf-1b6f-763e-88e3-79d7e39407c7',NULL,5,5,'in_progress',0,0,1,0,3,NULL,0,NULL,NULL,NULL,0,0,'["goal:2"]',NULL,NULL,28,32,NULL,NULL,0,NULL,'2027-01-10 08:20:21.023565','2027-01-10 08:20:21.023565','2027-01-10 08:20:21.023565','2027-01-10 08:20:21.077587',NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,0);
CREATE TABLE users (
	id TEXT NOT NULL, 
	email TEXT NOT NULL, 
	display_name TEXT, 
	is_admin BOOLEAN DEFAULT 0 NOT NULL, 
	created_at DATETIME NOT NULL, 
	disabled_at DATETIME, 
	CONSTRAINT pk_users PRIMARY KEY (id), 
	CONSTRAINT uq_users_email UNIQUE (email)
);
INSERT INTO "users" VALUES('01a2feaf-1b6f-763e-88e3-79d7e39407c7','owner@localhost','Owner',1,'2027-01-10 08:20:18.415569',NULL);
INSERT INTO "users" VALUES('01a2feaf-2578-70db-b459-c1c4106bc8a3','viewer@example.com',NULL,0,'2027-01-10 08:20:20.984868',NULL);
CREATE TABLE verdicts (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	task_id INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	kind TEXT NOT NULL, 
	passed BOOLEAN, 
	reason TEXT NOT NULL, 
	run_id TEXT, 
	agent_id INTEGER, 
	user_id TEXT, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT ck_verdicts_kind CHECK (kind IN ('auto', 'command', 'peer', 'person')), 
	CONSTRAINT fk_verdicts_agent_id FOREIGN KEY(agent_id) REFERENCES agents (id) ON DELETE SET NULL, 
	CONSTRAINT fk_verdicts_task_id FOREIGN KEY(task_id) REFERENCES tasks (id) ON DELETE CASCADE, 
	CONSTRAINT fk_verdicts_user_id FOREIGN KEY(user_id) REFERENCES users (id) ON DELETE SET NULL
);
INSERT INTO "verdicts" VALUES(1,2,1,'peer',1,'I looked.','01a2feaf-240b-70ae-af2d-2ae77747f2c3',4,NULL,'2027-01-10 08:20:20.665541');
INSERT INTO "verdicts" VALUES(2,3,1,'auto',NULL,'No verifier checked this.',NULL,NULL,NULL,'2027-01-10 08:20:20.791834');
INSERT INTO "verdicts" VALUES(3,1,1,'auto',NULL,'No verifier checked this.',NULL,NULL,NULL,'2027-01-10 08:20:20.791834');
CREATE TABLE workspaces (
	id TEXT NOT NULL, 
	folder TEXT NOT NULL, 
	mode TEXT NOT NULL, 
	state TEXT NOT NULL, 
	owner_user_id TEXT NOT NULL, 
	goal_id INTEGER, 
	run_id TEXT, 
	auto_apply BOOLEAN DEFAULT 0 NOT NULL, 
	created_at DATETIME NOT NULL, 
	pruned_at DATETIME, 
	reason TEXT, 
	manifest TEXT, 
	base_tree TEXT, 
	head_tree TEXT, 
	applied_tree TEXT, 
	no_undo TEXT, 
	note TEXT, 
	keep_json JSON NOT NULL, 
	changes_json JSON NOT NULL, 
	open_runs_json JSON NOT NULL, 
	accepted_json JSON NOT NULL, 
	scratch_json JSON NOT NULL, 
	CONSTRAINT pk_workspaces PRIMARY KEY (id), 
	CONSTRAINT ck_workspaces_mode CHECK (mode IN ('copy', 'in_place')), 
	CONSTRAINT ck_workspaces_state CHECK (state IN ('unapplied', 'applying', 'applied', 'undoing', 'undone')), 
	CONSTRAINT fk_workspaces_owner_user_id FOREIGN KEY(owner_user_id) REFERENCES users (id) ON DELETE CASCADE, 
	CONSTRAINT fk_workspaces_goal_id FOREIGN KEY(goal_id) REFERENCES goals (id) ON DELETE CASCADE, 
	CONSTRAINT fk_workspaces_run_id FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
INSERT INTO "workspaces" VALUES('goal:1','/WORKDIR','copy','applied','01a2feaf-1b6f-763e-88e3-79d7e39407c7',1,NULL,1,'2027-01-10 08:20:19.621371',NULL,NULL,'895de6f599275482b3a7acb24d26fde5d1968715','4b825dc642cb6eb9a060e54bf8d69288fbee4904','3bf102594776c97db123a693ff639d13a38ea2e3','3bf102594776c97db123a693ff639d13a38ea2e3',NULL,NULL,'[]','[{"path":"NOTES.md","status":"added","added":2,"removed":0}]','[]','{}','[]');
CREATE TABLE write_offs (
	id TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	decided_by TEXT NOT NULL, 
	calls BIGINT NOT NULL, 
	micros BIGINT NOT NULL, 
	tokens BIGINT NOT NULL, 
	created_at DATETIME NOT NULL, 
	CONSTRAINT pk_write_offs PRIMARY KEY (id), 
	CONSTRAINT fk_write_offs_run_id FOREIGN KEY(run_id) REFERENCES runs (id) ON DELETE CASCADE
);
CREATE INDEX ix_agents_config_hash ON agents (config_hash);
CREATE INDEX ix_agents_parent_agent_id ON agents (parent_agent_id);
CREATE INDEX ix_channels_owner_user_id ON channels (owner_user_id);
CREATE INDEX ix_evals_owner_user_id_id ON evals (owner_user_id, id);
CREATE INDEX ix_notifications_due_at ON notifications (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX ix_reputation_evidence_subject ON reputation_evidence (owner_user_id, config_hash, task_domain, id);
CREATE INDEX ix_secrets_created_by ON secrets (created_by);
CREATE UNIQUE INDEX ix_secrets_scope_type_scope_id_name ON secrets (scope_type, scope_id, name) WHERE revoked_at IS NULL;
CREATE INDEX ix_api_keys_user_id ON api_keys (user_id);
CREATE INDEX ix_goals_channel_id ON goals (channel_id);
CREATE INDEX ix_goals_deadline_at ON goals (deadline_at) WHERE deadline_at IS NOT NULL;
CREATE INDEX ix_goals_owner_user_id_id ON goals (owner_user_id, id);
CREATE INDEX ix_goals_root_task_id ON goals (root_task_id);
CREATE INDEX ix_goals_status ON goals (status);
CREATE INDEX ix_messages_channel_id_id ON messages (channel_id, id);
CREATE INDEX ix_messages_owner_user_id_id ON messages (owner_user_id, id);
CREATE INDEX ix_messages_recipient ON messages (recipient) WHERE recipient IS NOT NULL;
CREATE INDEX ix_approvals_goal_id ON approvals (goal_id) WHERE goal_id IS NOT NULL;
CREATE INDEX ix_approvals_owner_user_id_status_id ON approvals (owner_user_id, status, id);
CREATE INDEX ix_approvals_run_id ON approvals (run_id) WHERE run_id IS NOT NULL;
CREATE INDEX ix_approvals_task_id ON approvals (task_id) WHERE task_id IS NOT NULL;
CREATE INDEX ix_goal_agents_agent_id ON goal_agents (agent_id);
CREATE INDEX ix_goal_shares_goal_id ON goal_shares (goal_id);
CREATE INDEX ix_tasks_approval_id ON tasks (approval_id) WHERE approval_id IS NOT NULL;
CREATE INDEX ix_tasks_assignee_agent_id ON tasks (assignee_agent_id) WHERE assignee_agent_id IS NOT NULL;
CREATE INDEX ix_tasks_billing_code ON tasks (billing_code) WHERE billing_code IS NOT NULL;
CREATE INDEX ix_tasks_goal_id_id ON tasks (goal_id, id);
CREATE INDEX ix_tasks_goal_id_status_blockers_id ON tasks (goal_id, status, blockers, id);
CREATE INDEX ix_tasks_parent_task_id ON tasks (parent_task_id);
CREATE INDEX ix_tasks_retry_of_task_id ON tasks (retry_of_task_id) WHERE retry_of_task_id IS NOT NULL;
CREATE INDEX ix_agent_proposals_approval_id ON agent_proposals (approval_id);
CREATE INDEX ix_agent_proposals_goal_id ON agent_proposals (goal_id);
CREATE INDEX ix_agent_proposals_materialized_agent_id ON agent_proposals (materialized_agent_id) WHERE materialized_agent_id IS NOT NULL;
CREATE INDEX ix_agent_proposals_parent_task_id ON agent_proposals (parent_task_id);
CREATE INDEX ix_resource_requests_approval_id ON resource_requests (approval_id);
CREATE INDEX ix_resource_requests_task_id ON resource_requests (task_id);
CREATE INDEX ix_task_deps_after_id ON task_deps (after_id);
CREATE INDEX ix_verdicts_task_id ON verdicts (task_id);
CREATE INDEX ix_eval_trials_eval_id_id ON eval_trials (eval_id, id);
CREATE INDEX ix_eval_trials_run_id ON eval_trials (run_id);
CREATE INDEX ix_followers_goal_id ON followers (goal_id) WHERE goal_id IS NOT NULL;
CREATE INDEX ix_followers_run_id ON followers (run_id) WHERE run_id IS NOT NULL;
CREATE INDEX ix_holds_run_id ON holds (run_id);
CREATE INDEX ix_steps_model_calls ON steps (run_id, started_at, model, first_tool, metering, is_error, input_tokens, output_tokens, cost_micros, latency_ms) WHERE metering IS NOT NULL;
CREATE INDEX ix_steps_tool_calls ON steps (tool_name, id) WHERE step_type = 'tool_call';
CREATE INDEX ix_steps_tool_results ON steps (run_id, created_at, step_index, step_type, tool_name, is_error, latency_ms) WHERE step_type = 'tool_result';
CREATE TRIGGER tasks_final BEFORE UPDATE OF status ON tasks WHEN NEW.status <> OLD.status AND OLD.status IN ('done', 'failed', 'cancelled') BEGIN SELECT RAISE(ABORT, 'a final state is final'); END;
CREATE TRIGGER goals_final BEFORE UPDATE OF status ON goals WHEN NEW.status <> OLD.status AND OLD.status IN ('completed', 'cancelled') BEGIN SELECT RAISE(ABORT, 'a final state is final'); END;
CREATE TRIGGER evidence_update BEFORE UPDATE ON reputation_evidence WHEN 1 = 1 BEGIN SELECT RAISE(ABORT, 'evidence is append-only'); END;
CREATE TRIGGER evidence_delete BEFORE DELETE ON reputation_evidence WHEN EXISTS (SELECT 1 FROM users WHERE id = OLD.owner_user_id) BEGIN SELECT RAISE(ABORT, 'evidence is append-only'); END;
CREATE INDEX ix_goal_facts_run_id ON goal_facts (run_id);
CREATE INDEX ix_runs_agent_id_id ON runs (agent_id, id) WHERE agent_id IS NOT NULL;
CREATE INDEX ix_runs_deadline_at ON runs (deadline_at) WHERE deadline_at IS NOT NULL;
CREATE INDEX ix_runs_goal_id_status ON runs (goal_id, status) WHERE goal_id IS NOT NULL;
CREATE INDEX ix_runs_status_id ON runs (status, id);
CREATE INDEX ix_runs_task_id ON runs (task_id) WHERE task_id IS NOT NULL;
CREATE INDEX ix_runs_user_id_id ON runs (user_id, id);
CREATE INDEX ix_runs_wake_at ON runs (wake_at) WHERE wake_at IS NOT NULL;
CREATE TRIGGER runs_final BEFORE UPDATE OF status ON runs WHEN NEW.status <> OLD.status AND OLD.status IN ('succeeded', 'failed', 'cancelled') BEGIN SELECT RAISE(ABORT, 'a final state is final'); END;
CREATE INDEX ix_attachments_user_id ON attachments (user_id);
CREATE INDEX ix_run_attachments_attachment_id ON run_attachments (attachment_id);
CREATE INDEX ix_workspaces_owner_user_id ON workspaces (owner_user_id);
CREATE INDEX ix_workspaces_goal_id ON workspaces (goal_id) WHERE goal_id IS NOT NULL;
CREATE INDEX ix_workspaces_run_id ON workspaces (run_id) WHERE run_id IS NOT NULL;
CREATE UNIQUE INDEX ix_runs_thread ON runs (user_id, thread, thread_position) WHERE thread IS NOT NULL;
CREATE INDEX ix_runs_thread_history ON runs (user_id, thread, thread_offset) WHERE thread_offset IS NOT NULL;
CREATE INDEX ix_runs_thread_line ON runs (user_id, thread, finished_at, thread_position) WHERE thread IS NOT NULL AND finished_at IS NULL;
CREATE INDEX ix_write_offs_run_id ON write_offs (run_id);
CREATE INDEX ix_runs_queue ON runs (status, user_id, goal_id, is_trial, id) WHERE status = 'pending';
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('agents',6);
INSERT INTO "sqlite_sequence" VALUES('secrets',1);
INSERT INTO "sqlite_sequence" VALUES('channels',2);
INSERT INTO "sqlite_sequence" VALUES('goals',2);
INSERT INTO "sqlite_sequence" VALUES('messages',36);
INSERT INTO "sqlite_sequence" VALUES('tasks',5);
INSERT INTO "sqlite_sequence" VALUES('approvals',2);
INSERT INTO "sqlite_sequence" VALUES('agent_proposals',2);
INSERT INTO "sqlite_sequence" VALUES('verdicts',3);
INSERT INTO "sqlite_sequence" VALUES('reputation_evidence',1);
INSERT INTO "sqlite_sequence" VALUES('api_keys',1);
INSERT INTO "sqlite_sequence" VALUES('evals',1);
INSERT INTO "sqlite_sequence" VALUES('eval_trials',1);
COMMIT;
