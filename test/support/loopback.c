// For LD_PRELOAD: a socket bound to every address is bound to 127.0.0.1 instead.
// Mooncake listens on every interface, whatever address it is given.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int descriptor, __CONST_SOCKADDR_ARG given, socklen_t size) {
  const void* address = given.__sockaddr__;
  struct sockaddr_in four;
  struct sockaddr_in6 six;
  if (given.__sockaddr__->sa_family == AF_INET) {
    four = *given.__sockaddr_in__;
    if (four.sin_addr.s_addr == INADDR_ANY) four.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    address = &four;
  } else if (given.__sockaddr__->sa_family == AF_INET6) {
    six = *given.__sockaddr_in6__;
    if (IN6_IS_ADDR_UNSPECIFIED(&six.sin6_addr)) {
      inet_pton(AF_INET6, "::ffff:127.0.0.1", &six.sin6_addr);
    }
    address = &six;
  }
  return syscall(SYS_bind, descriptor, address, size);
}
