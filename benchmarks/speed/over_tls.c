// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * The TLS back end: OpenSSL's TLS 1.3 with Braid's cipher, over a busy-polled TCP connection to
 * $SPEED_ADDRESS. The two ends have a pre-shared key, as Braid's do.
 */
#include <err.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <unistd.h>

#include "benchmarks/speed/backend.h"
#include "util/inet.h"

#define CIPHER_SUITE "TLS_AES_256_GCM_SHA384"
#define READ_AHEAD (256 * KIB)

static SSL *tls;

static int connect_ranks(int rank)
{
	struct sockaddr_storage ours, theirs;
	struct braid_error error;
	struct braid_sockaddr host;
	socklen_t length;
	int fd;

	if (braid_parse_sockaddr(getenv("SPEED_ADDRESS") ?: "", &host, &error))
		errx(2, "SPEED_ADDRESS: %s", error.text);
	length = braid_sockaddr_to_posix(&host, &ours);
	fd = socket(ours.ss_family, SOCK_STREAM, 0);
	if (fd < 0 || bind(fd, (struct sockaddr *)&ours, length) || (rank && listen(fd, 1)) ||
	    getsockname(fd, (struct sockaddr *)&ours, &length))
		err(1, "cannot open a socket");
	oob_exchange(&ours, &theirs, length);
	if (rank)
		return accept(fd, NULL, NULL);
	return connect(fd, (struct sockaddr *)&theirs, length) ? -1 : fd;
}

static SSL_SESSION *shared_session(SSL *connection)
{
	static const unsigned char key[48] = "only a benchmark", suite[] = { 0x13, 0x02 };
	SSL_SESSION *session = SSL_SESSION_new();

	if (!session || !SSL_SESSION_set1_master_key(session, key, sizeof(key)) ||
	    !SSL_SESSION_set_cipher(session, SSL_CIPHER_find(connection, suite)) ||
	    !SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
		errx(1, "cannot make a TLS session");
	return session;
}

static int use_session(SSL *connection, const EVP_MD *digest, const unsigned char **id,
		       size_t *id_length, SSL_SESSION **session)
{
	*id = (const unsigned char *)"speed";
	*id_length = strlen("speed");
	*session = shared_session(connection);
	return 1;
}

static int find_session(SSL *connection, const unsigned char *id, size_t id_length,
			SSL_SESSION **session)
{
	*session = shared_session(connection);
	return 1;
}

int backend_open(void)
{
	SSL_CTX *context = SSL_CTX_new(TLS_method());
	int rank = oob_rank(), fd = connect_ranks(rank), on = 1;

	if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)))
		err(1, "cannot connect");
	if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
	    !SSL_CTX_set_ciphersuites(context, CIPHER_SUITE))
		errx(1, "cannot set up TLS");
	SSL_CTX_set_psk_use_session_callback(context, use_session);
	SSL_CTX_set_psk_find_session_callback(context, find_session);
	SSL_CTX_set_read_ahead(context, 1);
	SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD);
	tls = SSL_new(context);
	if (!tls || !SSL_set_fd(tls, fd) || (rank ? SSL_accept(tls) : SSL_connect(tls)) != 1 ||
	    strcmp(SSL_get_cipher_name(tls), CIPHER_SUITE) != 0 || fcntl(fd, F_SETFL, O_NONBLOCK))
		errx(1, "the TLS handshake failed");
	SSL_CTX_free(context);
	return rank;
}

void backend_close(void)
{
	SSL_free(tls);
}

/* Returns how many bytes an SSL_read() or SSL_write() has moved. */
static size_t moved(int result)
{
	if (result > 0)
		return (size_t)result;
	if (SSL_get_error(tls, result) != SSL_ERROR_WANT_READ &&
	    SSL_get_error(tls, result) != SSL_ERROR_WANT_WRITE)
		errx(1, "the TLS connection failed");
	return 0;
}

void backend_send(const void *buffer, size_t length, int count)
{
	while (count--)
		for (size_t done = 0; done < length;)
			done += moved(SSL_write(tls, buffer + done, (int)(length - done)));
}

void backend_receive(void *buffer, size_t length, int count)
{
	while (count--)
		for (size_t done = 0; done < length;)
			done += moved(SSL_read(tls, buffer + done, (int)(length - done)));
}
