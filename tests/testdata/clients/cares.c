/* Prints a name's IPv4 address, as c-ares finds it. */
#include <ares.h>
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/select.h>

static void print(void *unused, int status, int timeouts, struct ares_addrinfo *found)
{
	if (status != ARES_SUCCESS)
		exit(1);
	for (struct ares_addrinfo_node *node = found->nodes; node; node = node->ai_next)
		if (node->ai_family == AF_INET)
			puts(inet_ntoa(((struct sockaddr_in *)node->ai_addr)->sin_addr));
	exit(0);
}

int main(int argc, char **argv)
{
	struct ares_addrinfo_hints hints = {0};
	ares_channel channel;

	if (argc != 2 || ares_init(&channel) != ARES_SUCCESS)
		return 2;
	ares_getaddrinfo(channel, argv[1], NULL, &hints, print, NULL);
	for (;;) {
		fd_set readers = {0}, writers = {0};
		struct timeval timeout;
		int count = ares_fds(channel, &readers, &writers);

		select(count, &readers, &writers, NULL, ares_timeout(channel, NULL, &timeout));
		ares_process(channel, &readers, &writers);
	}
}
