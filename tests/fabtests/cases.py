# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Which of fabtests' programs are run, with what options, and why the others are not."""

from typing import NamedTuple

# Programs that run alone, and how many of their cases must pass.
UNITS = {
    "fi_getinfo_test": 13,
    "fi_dom_test -n 2": 0,
    "fi_eq_test": 8,
    "fi_cq_test": 3,
    "fi_cntr_test": 1,
    "fi_mr_test": 4,
}

# The cases of those programs that skip themselves, and why. Each counts as a skipped test.
SKIPPED = {
    **dict.fromkeys(
        [f"getinfo_{name}" for name in ("no_hints2", "no_hints3", "no_hints4", "no_hints5",
                                        "src2", "src3", "src4", "src_dest1")],
        "Braid cannot resolve a node or service to an endpoint's name"),
    **dict.fromkeys(
        [f"getinfo_{name}" for order in ("raw", "war", "waw") for name in (
            f"{order}_ordering1", f"{order}_ordering2", f"bad_{order}_ordering1")],
        "Braid's RMA is unordered"),
    "getinfo_progress2": "Braid's data progress is manual",
}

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
    **dict.fromkeys(["fi_msg", "fi_msg_sockets", "fi_msg_epoll", "fi_msg_pingpong", "fi_msg_bw",
                     "fi_cm_data"], Unsupported("FI_EP_MSG")),
    **dict.fromkeys(["fi_dgram", "fi_dgram_pingpong"], Unsupported("FI_EP_DGRAM")),
    **dict.fromkeys(["fi_rdm_rma_trigger", "fi_rdm_deferred_wq"], Unsupported("FI_TRIGGER")),
    "fi_mcast": Unsupported("FI_MULTICAST"),
    "fi_scalable_ep": Unsupported("FI_NAMED_RX_CTX"),
    "fi_shared_ctx": Unsupported("max_ep_s[tr]x_ctx: [1-9]"),
    "fi_rdm_shared_av": Unsupported("FI_SHARED_AV"),
    **dict.fromkeys(["check_hmem", "fi_setopt_test"], Inapplicable(
        "they ask for FI_HMEM in order to use a GPU's runtime",
        "dmabuf_is_the_source_and_target_of_messages")),
    "fi_multi_mr": Inapplicable(
        _GUESSES_KEYS, "each_access_counts_once_at_both_ends_after_its_bytes"),
    "fi_rdm_multi_domain": Inapplicable(
        _GUESSES_KEYS, "each_nic_is_a_domain_and_reaches_the_other"),
    "fi_av_test": Inapplicable(
        "it asks for FI_SOCKADDR, and makes up names from IP addresses",
        "bad_name_in_a_batch_fails_alone_and_the_rest_can_be_looked_up"),
    "fi_loopback": Inapplicable(
        "it sends to fi_getinfo's src_addr, not to fi_getname's result, but a Braid name holds a "
        "nonce that is drawn only when the endpoint opens",
        "endpoint_can_send_to_itself"),
    "fi_rdm_stress": Inapplicable(
        "even with -E, its clients take the server's name from fi_getinfo's dest_addr, which "
        "would have to be resolved from a host and a port",
        "test_lost_peers"),
    "sighandler_test": Inapplicable(
        "it asks fi_getinfo for port 9228, and has no -E",
        "signal_handler_may_exit_while_the_provider_runs"),
    "fi_mr_cache_evict": Inapplicable(
        "it times fi_mr_reg and skips unless that is cached, but Braid's MR cache serves only "
        "buffers that the application did not register",
        "test_new_pages_are_used_after"),
    "sock_test": Inapplicable("it tests the system's sockets, and never calls libfabric", None),
}
