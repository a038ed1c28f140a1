// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "nic/link/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "util/inet.h"

#define HOP_LIMIT 64

/* The pcap file header, for nanosecond timestamps and LINKTYPE_RAW, which has no MAC header. */
static const struct {
	uint32_t magic;
	uint16_t major, minor;
	uint32_t reserved[2], snap_length, link_type;
} file_header = { 0xa1b23c4d, 2, 4, { 0, 0 }, 128 * KIB, 101 };

/* The pcap header of one packet. */
struct record {
	uint32_t seconds, nanoseconds, caplen, len;
};

/*
 * Writes the file header if the file is empty. Returns NULL, or the reason why the file cannot be
 * used, and in that case leaves it unchanged.
 */
static const char *write_file_header(int fd)
{
	char found[sizeof(file_header)];
	struct stat file;
	ssize_t length;

	if (fstat(fd, &file) || flock(fd, LOCK_EX) ||
	    (length = pread(fd, found, sizeof(found), 0)) < 0)
		return strerror(errno);
	if (length && (length != sizeof(found) || memcmp(found, &file_header, sizeof(found)) != 0))
		return "it exists, and is not a capture of Braid's";
	if (!S_ISREG(file.st_mode) || file.st_uid != geteuid() || file.st_mode & 077)
		return "it would hold keys and data, so it must be a plain file that is yours alone";
	if (!length && write(fd, &file_header, sizeof(file_header)) != sizeof(file_header))
		return "it cannot be written";
	flock(fd, LOCK_UN);
	return NULL;
}

int capture_open(struct capture *capture, const char *path, struct braid_error *error)
{
	const char *problem;

	*capture = (struct capture){ .fd = -1 };
	if (!path)
		return 0;
	capture->fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	problem = capture->fd < 0 ? strerror(errno) : write_file_header(capture->fd);
	if (!problem)
		return 0;
	capture_close(capture);
	return braid_fail(error, -EINVAL, "cannot capture packets to %.160s: %s", path, problem);
}

void capture_close(struct capture *capture)
{
	if (capture->fd >= 0)
		close(capture->fd);
	capture->fd = -1;
}

/* The IP and UDP checksums are left zero. One writev() keeps the record whole in a shared file. */
void capture_packet(struct capture *capture, const struct braid_sockaddr *from,
		    const struct braid_sockaddr *to, const void *packet, size_t length)
{
	struct udphdr udp = { .source = htons(from->port),
			      .dest = htons(to->port),
			      .len = htons(sizeof(udp) + length) };
	struct iphdr ipv4 = { .version = 4,
			      .ihl = sizeof(ipv4) / 4,
			      .tot_len = htons(sizeof(ipv4) + sizeof(udp) + length),
			      .ttl = HOP_LIMIT,
			      .protocol = IPPROTO_UDP };
	struct ip6_hdr ipv6 = { .ip6_ctlun.ip6_un1 = { htonl(6U << 28), udp.len, IPPROTO_UDP,
						       HOP_LIMIT } };
	struct record record;
	struct iovec parts[] = {
		{ &record, sizeof(record) },
		braid_is_ipv4(&to->ip) ? (struct iovec){ &ipv4, sizeof(ipv4) } :
					 (struct iovec){ &ipv6, sizeof(ipv6) },
		{ &udp, sizeof(udp) },
		{ (void *)packet, length },
	};
	struct timespec now;

	memcpy(&ipv4.saddr, from->ip.bytes + BRAID_IPV4_AT, sizeof(ipv4.saddr));
	memcpy(&ipv4.daddr, to->ip.bytes + BRAID_IPV4_AT, sizeof(ipv4.daddr));
	memcpy(&ipv6.ip6_src, &from->ip, sizeof(ipv6.ip6_src));
	memcpy(&ipv6.ip6_dst, &to->ip, sizeof(ipv6.ip6_dst));
	clock_gettime(CLOCK_REALTIME, &now);
	length += parts[1].iov_len + sizeof(udp);
	record = (struct record){ now.tv_sec, now.tv_nsec, length, length };

	length += sizeof(record);
	capture->written += length;
	if (writev(capture->fd, parts, ARRAY_SIZE(parts)) != (ssize_t)length ||
	    capture->written >= CAPTURE_MAX_SIZE)
		capture_close(capture);
}
