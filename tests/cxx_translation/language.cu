// Each part of the language. The host's compiler gives the right values.
#include "cases.h"

CASE(integers) {
    unsigned u = a, v = b;
    int by = b == 0 || b == -1 ? 7 : b;
    Hash h;
    h << a / by << a % by << a / 8 << a % 8 << a / -3 << u / (v | 1) << u % (v | 1) << (a >> (b & 31));
    h << (u >> (b & 31)) << (u << (b & 31)) << (u < v) << (a < b) << u * v << u - v << -u << ~a;
    h << (signed char)a << (unsigned char)(a + 3u) << (short)(u * v) << (unsigned short)a % 7;
    i64 wide = i64(a) * b;
    h << wide / by << wide % by << u64(wide) / (v | 1) << (wide >> 33) << (u64(wide) >> 33) << (u64(wide) < v);
    return h;
}

// Programs rely on this, though C++ does not promise it.
CASE(signed_overflow) {
    int table[8] = {3, 1, 4, 1, 5, 9, 2, 6}, hash = a;
    Hash h;
    for (int round = 0; round < (b & 7); round++) hash = hash * 1103515245 + b;
    h << hash << (hash < 0) << hash / 3 << hash % 5 << (hash >> 7) << table[hash * 31 & 7] << i64(float(hash * 3));
    int start = hash * 77 & ~15;
    for (int n = start; n < start + 3; n++) h << n;
    return h;
}

CASE(counters) {
    Hash h;
    unsigned n = a & 15;
    for (unsigned i = n - 1; i < n; i--) h << i;
    for (unsigned i = n - 3; i < 20; i += 3) h << i;
    for (int i = -2; i < n; i++) h << i;
    for (int i = n; i >= 0; i -= 2) h << i;
    for (size_t i = b & 3; i < n; i += 2) h << i;
    for (int i = 0; i < size_t(n); i++) h << i;
    for (unsigned char c = 250; c != n; c++) h << c;
    for (unsigned bit = 1u << 28; bit; bit <<= 1) h << bit;
    int k = 0;
    do h << k; while (++k < int(n) && k != b);
    return h << k;
}

CASE(floats) {
    float x = a % 1000 / 8.0f, y = b % 100, nan = y * 0 / (y - y);
    Hash h;
    h << int(x) << unsigned(x < 0 ? -x : x) << i64(x * 1e6) << (x < y) << (x >= nan) << (x != nan) << !(x > nan);
    h << bits<int>(x / 3) << bits<i64>(double(unsigned(a))) << bits<int>(float(u64(b))) << bits<int>(-x);
    return h << __builtin_isnan(nan) << !!__builtin_isinf(x / y) << __builtin_isnormal(x) << !!__builtin_signbit(x);
}

CASE(bit_builtins) {
    unsigned u = a | 256;
    int sum;
    i64 product;
    u64 difference;
    Hash h;
    h << __builtin_clz(u) << __builtin_ctz(u) << __builtin_popcountll(b) << __builtin_bswap32(a) << __builtin_bswap16(b);
    h << __builtin_add_overflow(a, b, &sum) << __builtin_mul_overflow(i64(a) << 20, i64(b), &product);
    return h << __builtin_sub_overflow(u64(a), u64(b), &difference) << sum << product << difference;
}

CASE(wide_integers) {
    __int128 x = (__int128(a) << 70) + b, y = __int128(b) * a * 977 | 1;
    unsigned __int128 product = (unsigned __int128)u64(a) * u64(b);
    Hash h;
    h << x / y << x % y << (product >> 64) << product % 1000000007 << (x >> (b & 127)) << (x < y) << (x - y >> 64);
    return h << bits<i64>(double(x)) << (__int128(a * 1e20) >> 40);
}

CASE(switches) {
    Hash h;
    for (int n = 0; n < 4; n++) {
        switch (a >> 3 * n & 7) {
        case 0: h << 1;
        case 1: h << 2; break;
        case 2: case 5: continue;
        case 3: if (b & 1) return h;
        default: h << n;
        }
        h << 9;
    }
    int left = b & 15, turns = (left + 3) / 4;  // Duff's device.
    if (left) switch (left % 4) {
        case 0: do { h << 40;
        case 3: h << 30;
        case 2: h << 20;
        case 1: h << turns; } while (--turns > 0);
    }
    return h;
}

CASE(gotos) {
    int cells[4] = {a & 7, 2, 3, b & 7}, *cell = cells, fuel = 9;
    Hash h;
    if (a & 1) goto second;
    if (a & 2) goto third;
first:
    h << *cell;
    cell = cells + (fuel & 3);
second:
    if (--fuel < 0) goto done;
    for (int n = 0; n < 3; n++)
        if ((b >> fuel & 3) == n) { if (n) goto first; else goto third; }
    h << fuel;
third:
    *cell += fuel;
    if (fuel-- & 1) goto first;
    goto second;
done:
    return h << cells[a >> 2 & 3];
}

struct Particle { float mass; char tag; double place[2]; short id; };
union Word { float real; unsigned whole; unsigned char bytes[4]; };
struct Fields { unsigned low : 3; int middle : 17; unsigned high : 4; bool flag : 1; };
struct __attribute__((packed)) Packed { char tag; int number; short rest; };
BOTH Particle heavier(Particle p, float by) { return p.mass += by, p.place[p.id & 1] = by, p; }

CASE(structs) {
    Particle many[3] = {};
    for (int n = 0; n < 3; n++) many[n] = {float(n), char(a + n), {1.0 * b, 2.0}, short(b + n)};
    many[a & 1] = heavier(many[2 - (b & 1)], a % 9);
    Word word;
    word.real = a % 1000;
    word.bytes[b & 3] ^= 0x11;
    Fields fields[2] = {};
    fields[a & 1].middle = b, fields[b & 1].low = a, fields[1].high = a >> 4, fields[0].flag = b & 2;
    Packed packed[2] = {{1, a, 2}, {3, b, 4}};
    packed[a & 1].number ^= 5;
    Hash h;
    for (Particle &p : many) h << i64(p.mass) << p.tag << i64(p.place[a >> 1 & 1]) << p.id;
    for (Fields f : fields) h << f.low << f.middle << f.high << f.flag;
    return h << word.whole << packed[b & 1].number << packed[b & 1].rest;
}

CASE(copies) {
    char text[24] = "the quick brown fox";
    int numbers[100];
    memset(numbers, a, sizeof numbers);
    memcpy(numbers + 1, text + (a & 3), b & 15);
    __builtin_memmove(text + (a & 3), text + (b & 3), 12);
    memset(text + 16, b, a & 7);
    Hash h;
    for (char c : text) h << c;
    return h << numbers[a >> 4 & 3] << numbers[99];
}

struct Link { int value; Link *next; };
BOTH const int &larger(const int &x, const int &y) { return x < y ? y : x; }

CASE(pointers) {
    static const int primes[] = {2, 3, 5, 7};
    int first[4] = {a, 1, 2, 3}, second[6] = {b};
    int *from = first, *to = second + 1;
    for (int step = 0; step < (a & 3); step++) {
        for (int *p = from, *q = to; p != from + 4; ) *q++ = *p++ ^ step;
        int *was = from; from = to; to = was;
    }
    const int *rows[] = {first + 1, primes, nullptr, second + 6 - 3};
    const int *row = rows[b & 3];
    Link links[3] = {{1, links + 2}, {a, nullptr}, {b, a & 4 ? links + 1 : nullptr}};
    Hash h;
    for (Link *link = links; link; link = link->next) h << link->value << link - links;
    alignas(16) char raw[40] = {};
    int *aligned = (int *)((size_t)(raw + (a & 7)) + 15 & ~size_t(15));
    aligned[1] = b;
    h << (row ? row[a & 1] : -1) << (row == primes) << (from == first) << from[3] << (char *)aligned - raw;
    return h << larger(first[b & 3], second[a & 3]) << raw[20] << ((short *)first)[b & 7] << (to + 1 > to);
}

BOTH int twice(int x) { return 2 * (x & 0xFFFF); }
BOTH int negated(int x) { return -(x & 0xFFFF); }
struct Shape { BOTH virtual int area(int scale) const = 0; BOTH virtual ~Shape() {} };
struct Square : Shape { int side; BOTH Square(int side) : side(side) {} BOTH int area(int scale) const override { return side * side * scale; } };
struct Named { i64 name = 5; BOTH virtual int sides() { return 0; } };
struct Oblong : Named, Shape {
    int width = 3, height;
    BOTH int area(int scale) const override { return width * height * scale + name; }
};
template <class F> BOTH int applied(F f, int x) { return f(f(x)); }

CASE(calls) {
    int (*table[])(int) = {twice, negated, [](int x) { return x & 5; }};
    Square square(a & 15);
    Oblong oblong;
    oblong.height = b & 15;
    const Shape *shape = a & 16 ? (Shape *)&square : &oblong;
    int count = 0;
    auto counting = [&, b](int x) { return ++count, x ^ b; };
    Hash h;
    h << table[unsigned(b) % 3](a) << (a & 1 ? twice : negated)(b) << applied(twice, a) << applied(counting, a);
    return h << shape->area(2) << count;
}

BOTH int is_odd(unsigned n);
BOTH int is_even(unsigned n) { return n == 0 || is_odd(n - 1); }
BOTH int is_odd(unsigned n) { return n != 0 && is_even(n - 1); }
BOTH int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
BOTH int chained(Link *outer, int depth, int *calls) {
    Link own[2] = {{depth, outer}, {depth * 3, own}};
    int total = (++*calls, depth ? chained(own + (depth & 1), depth - 1, calls) : 0);
    for (Link *link = own + 1; link; link = link->next) total = total * 3 + link->value++ & 0xFFFFF;
    return total;
}
BOTH Particle descended(Particle p, int depth) { return p.mass++, depth ? heavier(descended(p, depth - 1), p.mass) : p; }

CASE(recursion) {
    int calls = 0;
    Hash h;
    h << fibonacci(a & 7) << is_even(b & 31) << chained(nullptr, a >> 3 & 7, &calls) << calls;
    return h << i64(descended({2, 0, {}, short(a)}, b & 3).mass);
}

typedef int Four __attribute__((vector_size(16)));
typedef short Eight __attribute__((vector_size(16)));

CASE(vectors) {
    Four x = {a & 255, b & 255, 3, 4}, y = x * x + 1;
    y[a & 3] = b;
    Four smaller = x < y;
    return Hash() << y[b & 3] << smaller[a & 3] << ((Eight)y)[b & 7];
}
