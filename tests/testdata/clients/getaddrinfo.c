/* Prints a name's IPv4 address, as the C library finds it. */
#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	struct addrinfo *found;

	if (argc != 2 || getaddrinfo(argv[1], NULL, NULL, &found) != 0)
		return 1;
	for (; found; found = found->ai_next)
		if (found->ai_family == AF_INET)
			puts(inet_ntoa(((struct sockaddr_in *)found->ai_addr)->sin_addr));
	return 0;
}
