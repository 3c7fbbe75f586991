"""The keys of a request whose bearing on its price is known. Providers add new ones, and some of those cost more."""

from collections.abc import Collection

from remit.domain.errors import Invalid
from remit.domain.parsing import suggest
from remit.providers.catalog import Model
from remit.providers.dialects.base import Json

# Each is free, or is held for or refused by its dialect's `terms`. Servers mix the dialects, so there is one list.
_KNOWN = frozenset(
    " ".join(
        [
            # OpenAI
            "model messages input instructions tools tool_choice parallel_tool_calls functions function_call",
            "max_tokens max_completion_tokens max_output_tokens max_tool_calls n stream stream_options modalities",
            "temperature top_p frequency_penalty presence_penalty logit_bias logprobs top_logprobs seed stop",
            "reasoning reasoning_effort response_format text verbosity include truncation moderation service_tier",
            "previous_response_id conversation store storage_routing metadata client_metadata user safety_identifier",
            "prompt_cache_key prompt_cache_options prompt_cache_retention encoding_format dimensions",
            # Anthropic
            "system thinking top_k stop_sequences cache_control context_management output_config output_format",
            "speed inference_geo thread diagnostics server_timeout_minutes billing_policy fallback_credit_token",
            # OpenRouter, Gemini, Groq, Mistral, DeepSeek and Qwen
            "provider route transforms usage include_reasoning session_id trace top_a extra_body reasoning_format",
            "random_seed safe_prompt prompt_mode user_id clear_thinking enable_thinking",
            "thinking_budget preserve_thinking safety_settings incremental_output",
            # Together, Fireworks, Cerebras, Z.ai and MiniMax
            "context_length_exceeded_behavior reasoning_history disable_reasoning do_sample tool_stream request_id",
            "reasoning_split",
            # vLLM and llama.cpp
            "min_p typical_p repetition_penalty repeat_penalty repeat_last_n stop_token_ids chat_template_kwargs",
            "grammar json_schema structured_outputs guided_json guided_regex guided_choice cache_prompt keep_alive",
            "guided_grammar min_tokens length_penalty bad_words ignore_eos skip_special_tokens cache_salt",
            "include_stop_str_in_output add_generation_prompt continue_final_message",
            "mirostat mirostat_tau mirostat_eta",
        ]
    ).split()
)


def require_known(body: Json, model: Model) -> None:
    if not model.is_billed:
        return
    known: Collection[str] = _KNOWN.union(model.free_options) if model.free_options else _KNOWN
    for key, value in body.items():
        if key not in known and value not in (None, False, [], {}):
            raise Invalid(
                f"Remit doesn't know what the option {key[:100]} costs, so a budget can't hold it."
                f"{suggest(key, known)} Leave it out or, if it costs nothing, add it to free_options in config.toml.",
                code="cannot_price",
            )
