#!/usr/bin/env python3
"""An agent for `rdma-emu conform`, with a small RC stack behind it.

    rdma-emu conform --agent examples/rc-stack/agent.py
    rdma-emu conform --agent 'examples/rc-stack/agent.py --bug nak-for-every-packet'

To write an agent of your own, keep this file and put your implementation in the place of `Stack`.
"""

import argparse
import json
import os
import select
import sys
from typing import Any

import bugs
import styles
from memory import Memory
from requester import Request
from responder import Receive
from stack import Qp, Stack
from variants import BUGS, STYLES, combine

__all__ = ["bugs", "styles"]


def carry_out(stack: Stack, order: dict[str, Any]) -> dict[str, object]:
    """Returns the reply."""
    regions = stack.memory.regions
    match order.pop("op"):
        case "reset":
            stack.reset()
        case "reg_mr":
            key = stack.memory.register(order["length"], order["access"], order["pd"])
            return {"address": regions[key].address, "lkey": key, "rkey": key}
        case "dereg_mr":
            regions[order["lkey"]].is_registered = False
        case "load":
            return {"data": regions[order["lkey"]].data[order["offset"] :][: order["length"]].hex()}
        case "store":
            data = bytes.fromhex(order["data"])
            regions[order["lkey"]].data[order["offset"] : order["offset"] + len(data)] = data
        case "create_qp":
            return {"qpn": stack.create_qp()}
        case "modify_qp":
            stack.qps[order.pop("qpn")].modify(order)
        case "post_send":
            fields = {name: value for name, value in order.items() if name in Request.__dataclass_fields__}
            stack.qps[order["qpn"]].post_send(Request(**fields))
        case "post_recv":
            stack.qps[order["qpn"]].post_recv(Receive(order["wr_id"], order["sg_list"]))
        case "poll":
            completions, stack.completions = stack.completions, []
            return {"completions": completions}
        case _:
            return {"error": "EOPNOTSUPP"}
    return {}


def serve(stack: Stack) -> None:
    """The stack must go on with its packets and timers while no order comes."""
    hello = {"format": 1, "name": "rc-stack", "address": stack.address, "mtus": stack.mtus}
    print(json.dumps({**hello, "max_rd_atomic": stack.max_rd_atomic, "features": stack.features}), flush=True)
    pending = b""
    while True:
        ready, _, _ = select.select([sys.stdin.fileno(), stack.socket.fileno()], [], [], stack.run_timers())
        if stack.socket.fileno() in ready:
            stack.receive()
        if sys.stdin.fileno() in ready:
            chunk = os.read(sys.stdin.fileno(), 1 << 16)
            if not chunk:
                return
            *lines, pending = (pending + chunk).split(b"\n")
            for line in lines:
                print(json.dumps(carry_out(stack, json.loads(line))), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    own = f"127.128.{os.getpid() >> 7 & 0xFF}.{os.getpid() % 128 + 1}"
    parser.add_argument("--addr", default=own, help="the stack's IPv4 address (default: one on loopback)")
    parser.add_argument("--style", action="append", default=[], choices=STYLES, help="another legal way to behave")
    parser.add_argument("--bug", action="append", default=[], metavar="NAME", help="a way to break a rule")
    parser.add_argument("--list", action="store_true", help="list each bug with the rule that it breaks")
    options = parser.parse_args()
    if options.list:
        for name, (rule, variant) in BUGS.items():
            print(f"{name:30} {rule:31} {variant.__doc__}")
        return
    for name in set(options.bug) - set(BUGS):
        parser.error(f"there is no bug {name!r}; --list has them")
    chosen = [BUGS[name][1] for name in options.bug] + [STYLES[name] for name in options.style]
    serve(combine(Stack, chosen)(options.addr, combine(Qp, chosen), combine(Memory, chosen)))


if __name__ == "__main__":
    main()
