"""Two answers stream from an AsyncLLM, and the client leaves the second."""

import asyncio

from vllm import AsyncEngineArgs, SamplingParams
from vllm.v1.engine.async_llm import AsyncLLM


async def main():
    engine = AsyncLLM.from_engine_args(AsyncEngineArgs("qwen3-tiny", enforce_eager=True, max_model_len=256))

    async def count(name, most):
        async for output in engine.generate("Tell a story", SamplingParams(max_tokens=20), name):
            if len(output.outputs[0].token_ids) >= most:
                await engine.abort(name)
                break
        return output.finished

    print(await asyncio.gather(count("whole", 20), count("left", 3)))
    engine.shutdown()


asyncio.run(main())
