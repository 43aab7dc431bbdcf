// The source of plugins/tally/plugin.wasm. It counts in both key-value stores,
// asks before an edit, and publishes "seen" for each event of its own kind.
// clang --target=wasm32 -Os -ffreestanding -nostdlib -Wl,--no-entry,--strip-all -o plugin.wasm tally.c
#include <stdint.h>

__attribute__((import_module("ohfw"), import_name("read"))) void ohfw_read(char *frame);
__attribute__((import_module("ohfw"), import_name("call"))) uint32_t ohfw_call(char *frame, uint32_t size);

static char in[1 << 20], out[512];
static uint32_t used;

// Makes out the frame of a list of fields that ends in 0.
static void encode(const char **fields) {
  for (used = 0; *fields; fields++) {
    uint32_t n = 0;
    for (; (*fields)[n]; n++) out[used + 4 + n] = (*fields)[n];
    __builtin_memcpy(out + used, &n, 4);
    used += 4 + n;
  }
}
#define ENCODE(...) encode((const char *[]){__VA_ARGS__, 0})

static uint32_t ask(void) {
  uint32_t size = ohfw_call(out, used);
  ohfw_read(in);
  return size;
}

// Adds one to the digit that a store holds.
static char count(const char *scope) {
  ENCODE("kv_get", scope, "count");
  char digit[] = {ask() == 11 ? in[10] + 1 : '1', 0};
  ENCODE("kv_put", scope, "count", digit);
  ask();
  return digit[0];
}

__attribute__((export_name("ohfw_serve"))) uint64_t serve(uint32_t size) {
  ohfw_read(in);
  if (in[4] == 'd') {
    ENCODE("ok", "{\"api\":1,\"handlers\":[{\"kind\":\"tally\",\"description\":\"Counts its calls.\"}],"
                 "\"guards\":[{\"name\":\"writes\",\"kinds\":[\"edit\"]}],"
                 "\"subscribers\":[{\"name\":\"calls\",\"kinds\":[\"tally\"]}]}");
  } else if (in[4] == 'h') {
    static char text[] = "session ?, shared ?";
    text[8] = count("session");
    text[18] = count("shared");
    ENCODE("ok", text);
  } else if (in[4] == 'g') {
    ENCODE("ok", "ask", "it writes a file");
  } else if (in[4] == 'e' && in[5] == 'v') {
    char events[] = {'0' - 4, 0}; // Four fields come before them.
    for (uint32_t at = 0, n; at < size; at += 4 + n, events[0]++) __builtin_memcpy(&n, in + at, 4);
    for (char i = '0'; i < events[0]; i++) {
      ENCODE("publish", "{\"observation\":\"seen\",\"content\":\"\"}");
      ask();
    }
    ENCODE("ok", events);
  } else {
    ENCODE("ok");
  }
  return (uint64_t)(uintptr_t)out << 32 | used;
}
