import builtins
from unittest import mock

from common import KEY, MODEL, PROMPT, QUESTION, search
from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool


def _agent(url, cap, role="support", **options):
    llm = LLM(model=MODEL, base_url=url, api_key=KEY)
    return Agent(role=role, goal="Help.", backstory=PROMPT, llm=llm, tools=[tool(search)], max_iter=cap, **options)


def _crew(*agents, stream=False, **options):
    task = Task(description=QUESTION, expected_output="An answer.", agent=agents[0], **options)
    return Crew(agents=list(agents), tasks=[task], stream=stream)


def run(url, cap):
    return _crew(_agent(url, cap)).kickoff().raw


async def run_async(url, cap):
    return (await _crew(_agent(url, cap)).akickoff()).raw


async def run_in_a_thread(url, cap):
    return (await _crew(_agent(url, cap)).kickoff_async()).raw


def run_stream(url, cap):
    output = _crew(_agent(url, cap), stream=True).kickoff()
    list(output)
    return output.result.raw


def run_async_task(url, cap):
    return _crew(_agent(url, cap), async_execution=True).kickoff().raw


def run_lone_agent(url, cap):
    return _agent(url, cap).kickoff(QUESTION).raw


def delegate(url):
    return _crew(_agent(url, 5, allow_delegation=True), _agent(url, 5, "clerk")).kickoff().raw


def review(url):
    with mock.patch.object(builtins, "input", side_effect=["Shorter.", ""]):
        return _crew(_agent(url, 5), human_input=True).kickoff().raw
