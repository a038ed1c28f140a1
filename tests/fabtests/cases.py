# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Which of fabtests' programs are run, with what options, and why the others are not."""

from typing import NamedTuple

# Programs that run alone, and how many of their cases must pass.
UNITS = {
    "fi_getinfo_test -s 127.0.0.1 127.0.0.1": 31,
    "fi_av_test -g 127.0.0.1 -n 1 -s 127.0.0.1 -e rdm": 7,
    "fi_dom_test -n 2": 0,
    "fi_eq_test": 8,
    "fi_cq_test": 3,
    "fi_cntr_test": 1,
    "fi_mr_test": 4,
}

# These run alone too, but insist on UDP port 9228, which only a soft NIC can give them.
ON_A_FIXED_PORT = ["fi_loopback -e rdm", "sighandler_test"]

# A server and a client, which both take these options. -v checks data, -U asks for delivery
# completion, and SIZES stands for as many sizes and rounds as the back end can afford. Without
# -S or -W, most programs clear a buffer of 1 GiB. The long pairs are left to `make test-full`.
QUICK_PAIRS = [
    "fi_rdm_tagged_peek",
    "fi_unexpected_msg -e rdm -S 1024 -I 10 -v",
    "fi_multi_recv -e rdm -I 5 -v",
    "fi_multi_ep -e rdm -S 4096 -v",
    "fi_rdm_rma_event",
    "fi_av_xfer -e rdm",
    "fi_cq_data -e rdm -o writedata",
    "fi_rdm_tagged_pingpong -I 2 -w 0 -W 1 -v -c sread",
    "fi_rma_bw -e rdm -o read -I 2 -w 0 -W 2 -v",
    "fi_rdm_rma_trigger",
]
LONG_PAIRS = [
    "fi_rdm",
    "fi_rdm -U",
    "fi_rdm -K",
    "fi_recv_cancel -e rdm",
    "fi_cq_data -e rdm -o senddata",
    "fi_rdm_multi_client -C 10 -I 5",
    "fi_rdm_multi_client -C 10 -I 5 -U",
    "fi_multi_ep -e rdm -S 4096 -v -A",
    "fi_multi_ep -e rdm -S 4096 -v -Q",
    "fi_multi_ep -e rdm -S 4096 -v -A -Q --threading completion",
    "fi_multi_recv -e rdm -I 5 -v -M",
    "fi_unexpected_msg -e rdm -S 1024 -I 10 -v -C -U",
    "fi_unexpected_msg -e rdm -I 2 -v -S 100000",
    "fi_unmap_mem -e rdm -I 5 -S 131072",
    "fi_resmgmt_test -e rdm",
    "fi_resmgmt_test -e rdm -S 16 -R 16 -j -A",
    "fi_flood -e rdm -S 4096 -v",
    "fi_flood -e rdm -S 4096 -v -U",
    *(f"fi_inject_test {call}-A {flag} -S 1024 -v" for call in ("", "-N ")
      for flag in ("inject", "inj_complete")),
    "fi_rdm_cntr_pingpong SIZES -v",
    "fi_rdm_pingpong SIZES -v -c fd",
    "fi_rdm_pingpong SIZES -v -M mr_local",
    "fi_rdm_tagged_bw SIZES -v --use-fi-more",
    *(f"{program} SIZES -v{level}" for level in ("", " -U") for program in (
        "fi_rdm_pingpong", "fi_rdm_tagged_pingpong", "fi_rdm_bw", "fi_rdm_tagged_bw",
        "fi_rma_bw -e rdm -o write", "fi_rma_bw -e rdm -o read", "fi_rma_bw -e rdm -o writedata",
        "fi_rma_pingpong -e rdm -o write", "fi_rma_pingpong -e rdm -o writedata")),
]

# These pairs find each other by a node and a service, and exchange no names out of band.
QUICK_SERVICES = ["fi_rdm", "fi_msg", "fi_scalable_ep", "fi_shared_ctx"]
LONG_SERVICES = [
    "fi_msg_epoll",
    "fi_msg_pingpong SIZES -v",
    "fi_msg_bw SIZES -v",
    *(f"fi_rma_bw -e msg -o {call} SIZES -v" for call in ("write", "read", "writedata")),
    "fi_cq_data -e msg -o senddata",
    "fi_shared_ctx --no-tx-shared-ctx",
    "fi_shared_ctx --no-rx-shared-ctx",
    "fi_shared_ctx -e msg",
]
# A guest gives these neither a UDP port of their choosing, nor a TCP port at the NIC's address.
SOFT_SERVICES = ["fi_msg_sockets -s 127.0.0.1 -B PORT", "fi_cm_data -q PORT"]

# What each of fi_rdm_stress's 16 clients does. It leaves with a transfer under way.
STRESS = [
    *(step for kind, size in (("msg", 100), ("tag", 300000), ("read", 70000), ("write", 900000))
      for step in ({"op": f"{kind}_req", "size": size}, {"op": f"{kind}_resp"})),
    {"op": "write_req", "size": 4000000},
    {"op": "exit"},
]


class Unsupported(NamedTuple):
    """The program needs a feature that Braid lacks. `fi_info -v` must not match the pattern."""

    pattern: str


class Inapplicable(NamedTuple):
    """The program cannot run against this provider, so another test must cover its subject."""

    reason: str
    covered_by: str  # a fabtests program that is run, or one of Braid's own tests


_GUESSES_KEYS = ("its hints accept FI_MR_VIRT_ADDR and FI_MR_PROV_KEY, yet it never exchanges "
                 "keys, and writes to address 0")

EXCLUDED = {
    **dict.fromkeys(["fi_dgram", "fi_dgram_pingpong"], Unsupported("FI_EP_DGRAM")),
    "fi_mcast": Unsupported("FI_MULTICAST"),
    "fi_rdm_shared_av": Unsupported("FI_SHARED_AV"),
    **dict.fromkeys(["check_hmem", "fi_setopt_test"], Inapplicable(
        "they ask for FI_HMEM in order to use a GPU's runtime",
        "dmabuf_is_the_source_and_target_of_messages")),
    "fi_multi_mr": Inapplicable(
        _GUESSES_KEYS, "each_access_counts_once_at_both_ends_after_its_bytes"),
    "fi_rdm_multi_domain": Inapplicable(
        _GUESSES_KEYS, "each_nic_is_a_domain_and_reaches_the_other"),
    "fi_rdm_deferred_wq": Inapplicable(
        "it waits for remote writes on a counter that it binds only for FI_RECV",
        "received_value_is_added_on_without_the_application"),
    "fi_mr_cache_evict": Inapplicable(
        "it times fi_mr_reg and skips unless that is cached, but Braid's MR cache serves only "
        "buffers that the application did not register",
        "test_new_pages_are_used_after"),
    "sock_test": Inapplicable("it tests the system's sockets, and never calls libfabric", None),
}
