from vllm import LLM, SamplingParams

llm = LLM("Qwen/Qwen3-0.6B", enforce_eager=True, max_model_len=256)
for output in llm.generate(["The capital of Egypt is", "One and one make"], SamplingParams(max_tokens=8)):
    print(len(output.outputs[0].token_ids), "tokens")
