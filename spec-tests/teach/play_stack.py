#!/usr/bin/python3
"""play_stack.py LESSON SIDE [VARIANT...]: the example stack plays that side against `rdma-emu serve`.

A variant is one of its styles or bugs, or a NAME=VALUE for the target's --set. Prints the target's
verdict. The stack must be on PYTHONPATH.
"""

import json
import os
import select
import subprocess
import sys
import time
import tomllib
from typing import Any

import agent
from memory import Memory, Sge
from requester import Request
from responder import Receive
from stack import Qp, Stack
from variants import BUGS, STYLES, combine

# Importing the agent registers the variants.
__all__ = ["agent"]

OPCODES = {"send": "send", "write": "rdma_write", "read": "rdma_read", "fetch-add": "atomic_fetch_and_add"}
DEFAULTS = {"min_rnr_timer": 12, "max_rd_atomic": 4, "max_dest_rd_atomic": 4}
FIRST_PSN, SIZE = 0xFFFFFE, 1 << 22


def seconds(text: str) -> float:
    return float(text[:-2]) * {"us": 1e-6, "ms": 1e-3}[text[-2:]]


def own_steps(scenario: dict[str, Any], side: str) -> list[tuple[float, dict[str, Any]]]:
    at, steps = 0.0, []
    for step in scenario["step"]:
        at = seconds(step["at"]) if "at" in step else at
        if step.get("on", "responder" if step["do"] == "receive" else "requester") == side:
            steps += [(at, step)] * step.get("count", 1)
    return steps


def register(stack: Stack, access: list[str]) -> Sge:
    key = stack.memory.register(0, access, 0)
    stack.memory.regions[key].data = bytearray(SIZE)
    return {"address": stack.memory.regions[key].address, "length": SIZE, "lkey": key}


def post(qp: Qp, step: dict[str, Any], local: Sge, card: dict[str, Any]) -> None:
    length = {"receive": 1 << 16, "fetch-add": 8}.get(step["do"], 64)
    entries: list[Sge] = [{"address": local["address"], "length": step.get("bytes", length), "lkey": local["lkey"]}]
    if step["do"] == "receive":
        return qp.post_recv(Receive(0, entries))
    qp.post_send(Request(0, OPCODES[step["do"]], [], entries, card["va"], card["rkey"], compare_add=step.get("add", 1)))


def play(lesson: str, side: str, names: list[str]) -> None:
    scenario = tomllib.loads(subprocess.check_output(["rdma-emu", "learn", lesson, "--source"], text=True))
    chosen = [STYLES.get(name) or BUGS[name][1] for name in names if "=" not in name]
    prefix = f"127.77.{os.getpid() % 256}."
    ours, theirs = (prefix + str(os.getpid() // 256 % 100 * 2 + end) for end in (1, 2))
    stack = combine(Stack, chosen)(ours, combine(Qp, chosen), combine(Memory, chosen))
    rights = [f"remote_{right}" for right in scenario.get(side, {}).get("access", ["write", "read", "atomic"])]
    exposed, local, qpn = register(stack, rights), register(stack, ["local_write"]), stack.create_qp()

    other = "responder" if side == "requester" else "requester"
    command = ["rdma-emu", "serve", lesson, "--side", other, "--addr", theirs, "--idle", "1500ms"]
    command += [f"--set={name}" for name in names if "=" in name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as target:
        assert target.stdin and target.stdout
        card, qp = json.loads(target.stdout.readline())["qps"][0], stack.qps[qpn]
        given = {key: scenario.get(key, default) for key, default in DEFAULTS.items()}
        given |= {key: card[key] for key in ("timeout", "retry_cnt", "rnr_retry")}
        path = {"peer": theirs, "path_mtu": card["mtu"], "dest_qpn": card["qpn"], "rq_psn": card["psn"]}
        qp.modify({"state": "rtr", "access": ["remote_write", "remote_read", "remote_atomic"], **path, **given})
        qp.modify({"state": "rts", "sq_psn": FIRST_PSN})
        own = {"qpn": qpn, "psn": FIRST_PSN, "va": exposed["address"], "rkey": exposed["lkey"]}
        print(json.dumps({"address": ours, "qps": [own]}), file=target.stdin, flush=True)

        # A responder's clock starts at the first packet.
        steps, start = own_steps(scenario, side), time.monotonic() if side == "requester" else None
        while target.poll() is None:
            while steps and steps[0][0] <= (time.monotonic() - start if start else 0):
                post(qp, steps.pop(0)[1], local, card)
            sleep = min(stack.run_timers() or 0.01, 0.0002 if steps else 0.01)
            if select.select([stack.socket], [], [], sleep)[0]:
                start = start or time.monotonic()
                stack.receive()
        print(target.stdout.read(), end="")


if __name__ == "__main__":
    play(sys.argv[1], sys.argv[2], sys.argv[3:])
