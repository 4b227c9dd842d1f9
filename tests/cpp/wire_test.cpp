#include <gtest/gtest.h>
#include <sys/socket.h>

#include <cmath>
#include <limits>

#include "sys/packets.h"
#include "wire/messages.h"

namespace stepbox::wire {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::string from_hex(const std::string& hex) {
  std::string bytes;
  for (std::size_t at = 0; at < hex.size(); at += 2) {
    bytes += static_cast<char>(std::stoi(hex.substr(at, 2), nullptr, 16));
  }
  return bytes;
}

template <class Write>
std::string written(Write write) {
  Buffer out;
  CborWriter writer(out);
  write(writer);
  return std::string(out.view());
}

// The CBOR examples are those of RFC 8949, appendices A (well-formed) and F (not).
TEST(Cbor, IntegersMatchTheStandard) {
  const std::pair<std::int64_t, const char*> examples[]{
      {0, "00"},        {1, "01"},     {10, "0a"},       {23, "17"},
      {24, "1818"},     {100, "1864"}, {1000, "1903e8"}, {1000000, "1a000f4240"},
      {-1, "20"},       {-10, "29"},   {-100, "3863"},   {1000000000000, "1b000000e8d4a51000"},
      {-1000, "3903e7"}};
  for (const auto& example : examples) {
    const std::string bytes = from_hex(example.second);
    EXPECT_EQ(written([&](CborWriter& out) { out.integer(example.first); }), bytes);
    const Head head = CborReader(bytes).head();
    const auto argument = static_cast<std::int64_t>(head.argument);
    EXPECT_EQ(head.major == Major::kNegative ? -1 - argument : argument, example.first);
  }
  EXPECT_EQ(written([](CborWriter& out) { out.integer(INT64_MIN); }),
            from_hex("3b7fffffffffffffff"));
}

TEST(Cbor, ArgumentsTakeTheirShortestForm) {
  const std::pair<std::uint64_t, std::size_t> edges[]{
      {23, 1},      {24, 2},         {0xff, 2},        {0x100, 3},     {0xffff, 3},
      {0x10000, 5}, {0xffffffff, 5}, {0x100000000, 9}, {UINT64_MAX, 9}};
  for (const auto& edge : edges) {
    const std::string bytes = written([&](CborWriter& out) { out.head(Major::kTag, edge.first); });
    EXPECT_EQ(bytes.size(), edge.second);
    EXPECT_EQ(CborReader(bytes).expect(Major::kTag), edge.first);
  }
}

TEST(Cbor, RealsOfEveryWidthAreRead) {
  const std::pair<const char*, double> examples[]{{"f90000", 0.0},
                                                  {"f98000", -0.0},
                                                  {"f93c00", 1.0},
                                                  {"f93e00", 1.5},
                                                  {"f97bff", 65504.0},
                                                  {"f90001", 5.960464477539063e-8},
                                                  {"f90400", 0.00006103515625},
                                                  {"f9c400", -4.0},
                                                  {"f97c00", kInfinity},
                                                  {"f9fc00", -kInfinity},
                                                  {"fa47c35000", 100000.0},
                                                  {"fa7f7fffff", 3.4028234663852886e+38},
                                                  {"faff800000", -kInfinity},
                                                  {"fb3ff199999999999a", 1.1},
                                                  {"fb7e37e43c8800759c", 1.0e+300},
                                                  {"fbc010666666666666", -4.1}};
  for (const auto& [hex, value] : examples) {
    const Head head = CborReader(from_hex(hex)).head();
    EXPECT_TRUE(head.is_real() && head.real() == value) << hex;
    EXPECT_EQ(std::signbit(head.real()), std::signbit(value)) << hex;
  }
  for (const char* hex : {"f97e00", "fa7fc00000", "fb7ff8000000000000"}) {
    EXPECT_TRUE(std::isnan(CborReader(from_hex(hex)).head().real())) << hex;
  }
}

TEST(Cbor, StringsAndSimpleValuesMatchTheStandard) {
  const std::string bytes = written([](CborWriter& out) {
    out.boolean(false);
    out.boolean(true);
    out.null();
    out.real(1.1);
    out.bytes("\1\2\3\4");
    out.text("");
    out.text("\u6c34");
  });
  EXPECT_EQ(bytes, from_hex("f4f5f6fb3ff199999999999a44010203046063e6b0b4"));
}

TEST(Cbor, AnItemCountsWithAllThatItHoldsAndAPartOfItForLess) {
  const std::pair<const char*, std::uint64_t> examples[]{{"80", 1},
                                                         {"8301820203820405", 8},
                                                         {"a201020304", 5},
                                                         {"a26161016162820203", 7},
                                                         {"826161a161626163", 5},
                                                         {"c249010000000000000000", 2},
                                                         {"c1fb41d452d9ec200000", 2},
                                                         {"d818456449455446", 2},
                                                         {"f8ff", 1}};
  for (const auto& [hex, items] : examples) {
    const std::string item = from_hex(hex);
    EXPECT_EQ(count_items(item), items) << hex;
    for (std::size_t cut = 0; cut < item.size(); ++cut) {
      EXPECT_LT(count_items(item.substr(0, cut)), items) << hex << " at " << cut;
    }
  }
}

TEST(Cbor, FalseIndefiniteAndReservedLengthsAreRefused) {
  for (const char* hex :
       {"41", "5affffffff00", "5bffffffffffffffff010203", "7b7fffffffffffffff010203", "8200",
        "a100", "bb80000000000000000000", "1c", "3d", "5e", "fc", "ff", "9fff",
        "5f42010243030405ff", "bf61610161629f0203ffff"}) {
    EXPECT_THROW(CborReader(from_hex(hex)).head(), Malformed) << hex;
    EXPECT_EQ(count_items(from_hex(std::string("0000") + hex)), 2U) << hex;
  }
}

TEST(Cbor, DepthTakesNoStack) {
  const std::string deep = std::string(200'000, '\x81') + '\0';
  EXPECT_EQ(count_items(deep), deep.size());
}

struct Sample {
  std::uint8_t small = 0;
  ToolOutcome outcome{};
  std::optional<bool> maybe;
  std::vector<NamedPart> parts;

  auto fields() { return std::tie(small, outcome, maybe, parts); }
};

TEST(Record, IsAnArrayOfItsFields) {
  Buffer out;
  write_record(out, Sample{255, ToolOutcome::kLast, std::nullopt, {{"a", 1}}});
  EXPECT_EQ(out.view(), from_hex("8418ff03f68182416101"));

  const auto read = read_record<Sample>(from_hex("840701f58182416209"));
  EXPECT_TRUE(read.small == 7 && read.outcome == ToolOutcome::kRaised && read.maybe == true);
  ASSERT_EQ(read.parts.size(), 1U);
  EXPECT_TRUE(read.parts[0].name == "b" && read.parts[0].size == 9);
}

TEST(Record, AnyOtherShapeIsRefused) {
  EXPECT_NO_THROW(read_record<Sample>(from_hex("840000f680")));
  const std::pair<const char*, const char*> faults[]{{"", "nothing"},
                                                     {"830000f6", "too few"},
                                                     {"850000f68000", "too many"},
                                                     {"840000f68000", "bytes after it"},
                                                     {"8419010000f680", "too large"},
                                                     {"842000f680", "negative"},
                                                     {"840004f680", "past the enum"},
                                                     {"8400000180", "no boolean"},
                                                     {"840000f6f6", "null for a list"},
                                                     {"840000f68182616101", "text for bytes"}};
  for (const auto& [hex, fault] : faults) {
    EXPECT_THROW(read_record<Sample>(from_hex(hex)), Malformed) << fault;
  }
}

std::string pattern(std::size_t size) {
  std::string bytes(size, '\0');
  for (std::size_t at = 0; at < size; at += 97) bytes[at] = static_cast<char>(at / 97);
  return bytes;
}

TEST(Buffer, KeepsItsBytesAsItGrowsIntoAMapping) {
  const std::string bytes = pattern(20 << 20);
  Buffer buffer;
  for (std::size_t size = 1; buffer.size() < bytes.size(); size *= 3) {
    buffer.append(std::string_view(bytes).substr(buffer.size(), size));
  }
  EXPECT_THROW(buffer.extend(SIZE_MAX), std::bad_alloc);
  const Buffer moved = std::move(buffer);
  EXPECT_TRUE(moved.view() == bytes);
}

// These go through a real socket, and know nothing of a frame's layout.
class Frames : public testing::Test {
 protected:
  void add_call(const std::string& body) {
    writer_.add(ToolCall{.id = ++last_id_, .name = "tool"}, share(Buffer(body)));
  }

  std::string sent_bytes() {
    std::string bytes;
    while (writer_.waiting() > 0) {
      writer_.write_to(pair_.near.get(), MSG_DONTWAIT);
      std::string piece(1 << 20, '\0');
      bytes.append(piece, 0,
                   sys::check(::recv(pair_.far.get(), piece.data(), piece.size(), 0), "read"));
    }
    return bytes;
  }

  std::vector<Frame> read(std::string_view stream, std::size_t piece = SIZE_MAX) {
    std::vector<Frame> frames;
    while (!stream.empty()) {
      const std::span<char> space = reader_.space();
      const std::size_t count = stream.copy(space.data(), std::min(space.size(), piece));
      reader_.commit(count);
      stream.remove_prefix(count);
      while (auto frame = reader_.take()) frames.push_back(std::move(*frame));
    }
    return frames;
  }

  sys::SocketPair pair_ = sys::make_stream_pair();
  FrameWriter writer_;
  FrameReader reader_;
  std::uint64_t last_id_ = 0;
};

TEST_F(Frames, ArriveWholeHoweverTheStreamIsCut) {
  const std::vector<std::string> bodies{"", "x", pattern(70'000), "", pattern(16'384)};
  for (const std::string& body : bodies) add_call(body);
  const std::string stream = sent_bytes();
  for (const std::size_t piece : {1, 7, 16, 4096, 1 << 20}) {
    const std::vector<Frame> frames = read(stream, piece);
    ASSERT_EQ(frames.size(), bodies.size());
    for (std::size_t i = 0; i < frames.size(); ++i) {
      EXPECT_TRUE(frames[i].as<ToolCall>().id == i + 1 && frames[i].body.view() == bodies[i]);
    }
  }
}

TEST_F(Frames, PartsAreJoinedInOrder) {
  const std::string large = pattern(3 << 20);
  const SharedBuffer parts[]{share(Buffer("a")), share(Buffer(large)), share({}),
                             share(Buffer("z"))};
  writer_.add(Warning{}, parts);
  EXPECT_TRUE(read(sent_bytes()).at(0).body.view() == "a" + large + "z");
}

TEST_F(Frames, ABodyPastItsBoundIsRefusedBeforeItArrives) {
  reader_.set_bounds(kMaxHeadSize, 1000);
  add_call(pattern(1000));
  EXPECT_EQ(read(sent_bytes()).size(), 1U);
  add_call(pattern(1001));
  EXPECT_THROW(read(sent_bytes().substr(0, 100)), Malformed);
}

TEST_F(Frames, SoIsAHead) {
  reader_.set_bounds(3, 1000);
  add_call("");
  EXPECT_THROW(read(sent_bytes()), Malformed);
}

TEST_F(Frames, OneTypeIsNotTakenForAnother) {
  writer_.add(Warning{});
  EXPECT_THROW(read(sent_bytes()).at(0).as<Checkpoint>(), Malformed);
}

TEST_F(Frames, APeerThatStallsOrLeavesNeitherBlocksNorSignals) {
  EXPECT_EQ(reader_.read_from(pair_.near.get(), MSG_DONTWAIT), Transfer::kWouldBlock);
  add_call(pattern(32 << 20));
  EXPECT_EQ(writer_.write_to(pair_.near.get(), MSG_DONTWAIT), Transfer::kWouldBlock);
  pair_.far.reset();
  EXPECT_FALSE(writer_.drain_to(pair_.near.get()));
  EXPECT_FALSE(receive_frame(reader_, pair_.near.get()));
}

}  // namespace
}  // namespace stepbox::wire
