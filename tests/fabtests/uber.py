# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Writes fi_ubertest's configuration files.

A suite is a list of sets, and a set maps each key to words. fi_ubertest runs every combination of a
set's words, and under FT_TEST_UNIT it checks the data.
"""

import math

_COMMON = {
    "prov_name": "braid",
    "ep_type": "FI_EP_RDM",
    "av_type": "FI_AV_TABLE",
    "test_type": "FT_TEST_UNIT",
    "comp_type": "FT_COMP_QUEUE",
    "progress": "FI_PROGRESS_MANUAL",
    "mr_mode": "FI_MR_VIRT_ADDR FI_MR_ALLOCATED FI_MR_PROV_KEY",
    "test_flags": "FT_FLAG_QUICKTEST",
}
_FLAGS = {"mr_mode"}  # keys whose words are ORed together, not tried in turn


def _calls(names):
    return " ".join(f"FT_FUNC_{name}" for name in names.split())


_MESSAGES = {"test_class": "FT_CAP_MSG FT_CAP_TAGGED",
             "class_function": _calls("SEND SENDV SENDMSG SENDDATA INJECT INJECTDATA")}
_RMA = {"test_class": "FT_CAP_RMA",
        "class_function": _calls("WRITE WRITEV WRITEMSG WRITEDATA INJECT_WRITE INJECT_WRITEDATA "
                                 "READ READV READMSG")}
_SUM = {"test_class": "FT_CAP_ATOMIC", "op": "FI_SUM", "datatype": "FI_UINT64",
        "class_function": _calls("ATOMIC ATOMICV ATOMICMSG INJECT_ATOMIC "
                                 "FETCH_ATOMIC FETCH_ATOMICV FETCH_ATOMICMSG")}
_SWAP = {**_SUM, "op": "FI_CSWAP",
         "class_function": _calls("COMPARE_ATOMIC COMPARE_ATOMICV COMPARE_ATOMICMSG")}
_CALLS = [_MESSAGES, _RMA, _SUM, _SWAP]

_SEND = {"test_class": "FT_CAP_MSG", "class_function": _calls("SEND")}
_ONE_OF_EACH = [{**_MESSAGES, "class_function": _calls("SENDMSG")},
                {**_RMA, "class_function": _calls("WRITEMSG READMSG")},
                {**_SUM, "class_function": _calls("ATOMICMSG FETCH_ATOMICMSG")}]

_INTEGERS = "FI_INT8 FI_UINT8 FI_INT16 FI_UINT16 FI_INT32 FI_UINT32 FI_INT64 FI_UINT64"


def _operations(call, arithmetic, bitwise):
    atomic = {**_SUM, "class_function": _calls(call)}
    return [{**atomic, "op": f"{arithmetic} {bitwise}", "datatype": _INTEGERS},
            {**atomic, "op": arithmetic, "datatype": "FI_FLOAT FI_DOUBLE"}]


def _with(sets, **changes):
    return [{**each, **changes} for each in sets]


SUITES = {
    "one_call_of_each_kind": _ONE_OF_EACH,
    "every_call": _CALLS,
    "counters": _with(_CALLS, comp_type="FT_COMP_CNTR"),
    "ping_pongs_and_streams": _with(_ONE_OF_EACH, test_type="FT_TEST_LATENCY FT_TEST_BANDWIDTH"),
    "remote_data": _with([_ONE_OF_EACH[0], {**_RMA, "class_function": _calls("WRITEMSG")}],
                         msg_flags="FI_REMOTE_CQ_DATA"),
    # Not FT_COMP_ALL, with which ubertest drains a queue and then waits for an entry in it.
    "selective_completion": [
        *_with(_ONE_OF_EACH, comp_type="FT_COMP_CNTR", tx_cq_bind_flags="FI_SELECTIVE_COMPLETION"),
        *_with(_ONE_OF_EACH, comp_type="FT_COMP_CNTR", tx_cq_bind_flags="FI_SELECTIVE_COMPLETION",
               rx_cq_bind_flags="FI_SELECTIVE_COMPLETION", tx_op_flags="FI_COMPLETION",
               rx_op_flags="FI_COMPLETION", msg_flags="FI_COMPLETION")],
    "attributes": [
        {**_SEND, "cq_format": "FI_CQ_FORMAT_CONTEXT FI_CQ_FORMAT_MSG FI_CQ_FORMAT_DATA"},
        {**_SEND, "threading": "FI_THREAD_SAFE FI_THREAD_DOMAIN FI_THREAD_COMPLETION"},
        {**_SEND, "av_type": "FI_AV_MAP"},
        {**_SEND, "constant_caps": "FI_DIRECTED_RECV"}],
    "waits": [
        {**_SEND, "cq_wait_obj": "FI_WAIT_UNSPEC FI_WAIT_FD"},
        {**_SEND, "eq_wait_obj": "FI_WAIT_UNSPEC FI_WAIT_FD"},
        {**_SEND, "comp_type": "FT_COMP_CNTR", "cntr_wait_obj": "FI_WAIT_UNSPEC FI_WAIT_FD"}],
    # FI_MIN and FI_INT8 must come first: both are zero, which anywhere else ends the list.
    "plain_atomics": _operations(
        "ATOMIC", "FI_MIN FI_MAX FI_SUM FI_PROD FI_LOR FI_LAND FI_LXOR FI_ATOMIC_WRITE",
        "FI_BOR FI_BAND FI_BXOR"),
    "fetching_atomics": _operations(
        "FETCH_ATOMIC",
        "FI_MIN FI_MAX FI_SUM FI_PROD FI_LOR FI_LAND FI_LXOR FI_ATOMIC_WRITE FI_ATOMIC_READ",
        "FI_BOR FI_BAND FI_BXOR"),
    "comparing_atomics": _operations(
        "COMPARE_ATOMIC", "FI_CSWAP FI_CSWAP_NE FI_CSWAP_LE FI_CSWAP_LT FI_CSWAP_GE FI_CSWAP_GT",
        "FI_MSWAP"),
}


def configuration(suite):
    def entry(key, words):
        return f"\t{key}: [{', '.join(words.split())}],\n"

    return "".join(f"{{\n{''.join(entry(*item) for item in {**_COMMON, **each}.items())}}},\n"
                   for each in SUITES[suite])


def count(suite):
    """Returns how many tests fi_ubertest must report for the suite."""
    return sum(math.prod(len(words.split()) for key, words in each.items() if key not in _FLAGS)
               for each in SUITES[suite])
