"""A chat endpoint that streams an agent's answer, under uvicorn."""

import contextlib
import gc
import socket
import threading

import uvicorn
from common import KEY, MODEL, PROMPT, QUESTION, search
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from with_pydantic_ai import make_agent

import loopwatch_sdk as loopwatch

app = FastAPI()


async def pydantic_ai(url):
    async with make_agent(url).run_stream(QUESTION) as result:
        async for text in result.stream_text(delta=True):
            yield text


async def langchain(url):
    model = ChatOpenAI(model=MODEL, base_url=url, api_key=KEY, stream_usage=True)
    agent = create_agent(model, [search], system_prompt=PROMPT, name="support")
    async for message, details in agent.astream({"messages": [("user", QUESTION)]}, stream_mode="messages"):
        if details["langgraph_node"] == "model" and message.text:
            yield message.text


AGENTS = {"pydantic-ai": pydantic_ai, "langchain": langchain}


@app.get("/chat")
async def chat(framework: str, url: str, session: str = "", explains: bool = False, copies: int = 1):
    async def answer():
        try:
            async with loopwatch.trace(session_id=session) if session else contextlib.nullcontext():
                async for text in AGENTS[framework](url):
                    for _ in range(copies):
                        yield text
        except loopwatch.Halted as halt:
            if not explains:
                raise
            yield f"Stopped: {halt.reason}"

    return StreamingResponse(answer(), media_type="text/plain")


# Behind this kind of middleware a stream passes through a queue, and is cancelled at other points.
guarded = FastAPI()
guarded.get("/chat")(chat)
app.mount("/guarded", guarded)


@guarded.middleware("http")
async def pass_on(request, call_next):
    return await call_next(request)


def listen():
    loopwatch.instrument()
    gc.disable()  # A trace must not wait for the collector to end it.
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    return listener.getsockname()[1]


def expect(url):
    """Each request to this process sets the workflow of the traces that follow."""
