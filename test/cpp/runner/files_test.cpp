// The .npy format, from bytes spelt out here, and the output directory. The Python suite checks
// both against NumPy itself.

#include <ATen/ops/arange.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "runner/npy.h"
#include "runner/output.h"
#include "runner/staging.h"
#include "serving/signature.h"
#include "serving/values.h"
#include "test/cpp/error_of.h"

namespace sceneops::runner {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Names = std::set<std::string>;

std::string dict(const std::string& descr, const std::string& shape,
                 const std::string& fortran_order = "False") {
  return "{'descr': '" + descr + "', 'fortran_order': " + fortran_order + ", 'shape': " + shape +
         ", }";
}

std::string npy(std::string header, const std::string& data, char version = 1,
                size_t alignment = 64) {
  const size_t prefix_size = version == 1 ? 10 : 12;
  header.append(alignment - 1 - (prefix_size + header.size()) % alignment, ' ').append("\n");
  std::string prefix = "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size() % 256) +
                       static_cast<char>(header.size() / 256);
  prefix.resize(prefix_size, '\0');
  return prefix + header + data;
}

void put(const fs::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

std::string contents(const fs::path& path) {
  std::ifstream stream(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(stream), {}};
}

Names listing(const fs::path& directory) {
  Names names;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    names.insert(entry.path().filename());
  }
  return names;
}

// Runs each test in an empty directory of its own.
class InScratchDirectory : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(::mkdtemp(scratch_.data()), nullptr);
    fs::current_path(scratch_);
  }

  void TearDown() override {
    fs::current_path(original_);
    fs::remove_all(scratch_);
  }

 private:
  fs::path original_ = fs::current_path();
  std::string scratch_ = fs::temp_directory_path() / "sceneops-test-XXXXXX";
};

TEST(RunnerNpyHeader, TakesAnyKeyOrderQuotingAndSpacing) {
  const NpyHeader expected{at::kShort, {2, 3}, std::endian::big, true};
  for (const std::string& text : {
           dict(">i2", "(2, 3)", "True"),
           dict(">i2", "(2L, 3L)", "True"),
           R"({"shape":(2,3,),"fortran_order":True,"descr":">i2"})"s,
           " { 'fortran_order' : True ,\n\t'shape' : ( 2 , 3 ) , 'descr' : '>i2' }  \n"s,
       }) {
    EXPECT_TRUE(parse_npy_header(text) == expected) << text;
  }
  for (const std::string descr : {"=f4", "f4", "|f4"}) {
    EXPECT_TRUE(parse_npy_header(dict(descr, "()")) == (NpyHeader{at::kFloat, {}})) << descr;
  }
}

TEST(RunnerNpyHeader, RefusesMalformedText) {
  const std::string whole = dict("<f4", "(2, 3)");
  std::vector<std::string> texts = {
      whole + "x",
      dict("<f4", "(-1,)"),
      dict("<f4", "(1.5,)"),
      dict("<f4", "(2 3)"),
      dict("<f4", "(,)"),
      dict("<f4", "(9223372036854775808,)"),
      dict("<f4", "3"),
      dict("<f4", "()", "0"),
      dict("<f4", "(), 'extra': 1"),
      "{'descr': '<f4', 'shape': ()}",
  };
  for (size_t size = 0; size < whole.size(); ++size) {
    texts.push_back(whole.substr(0, size));
  }
  for (const std::string& text : texts) {
    EXPECT_TRUE(error_of([&] { parse_npy_header(text); }).starts_with("malformed .npy")) << text;
  }
}

TEST(RunnerNpyHeader, RefusesDtypesThatTensorsLack) {
  for (const std::string descr : {"|O", "<U3", "|S5", "<M8[ns]", "|V2", "<f16", "<c32", "<", ""}) {
    const std::string message = error_of([&] { parse_npy_header(dict(descr, "()")); });
    EXPECT_TRUE(message.starts_with("dtype '" + descr + "'")) << message;
  }
  EXPECT_EQ(error_of([] { parse_npy_header("{'descr': [('x', '<f4')], 'shape': ()}"); }),
            "a structured dtype has no tensor equivalent");
}

TEST(RunnerNpyHeader, AlignsTheDataAndWidensTheVersionWhenItMust) {
  for (const size_t rank : {0, 1, 20, 21, 22, 64, 30000}) {
    const std::string bytes = encode_npy_header({at::kFloat, std::vector<int64_t>(rank, 1)});
    EXPECT_EQ(bytes.size() % 64, 0);
    EXPECT_EQ(bytes.back(), '\n');
    EXPECT_EQ(bytes[6], rank == 30000 ? 2 : 1);
  }
}

class RunnerNpy : public InScratchDirectory {
 protected:
  static at::Tensor read(const std::string& bytes) {
    put("a.npy", bytes);
    return read_npy("a.npy");
  }

  static std::string read_error(const std::string& bytes) {
    return error_of([&] { read(bytes); });
  }

  static at::Tensor read_from_pipe(const std::string& bytes) {
    std::array<int, 2> ends{};
    EXPECT_EQ(::pipe(ends.data()), 0);
    EXPECT_EQ(::write(ends[1], bytes.data(), bytes.size()), std::ssize(bytes));
    ::close(ends[1]);
    const auto close = [](const int* end) { ::close(*end); };
    const std::unique_ptr<int, decltype(close)> closer(ends.data(), close);
    return read_npy("/dev/fd/" + std::to_string(ends[0]));
  }

  static at::Tensor round_trip(const at::Tensor& tensor) {
    fs::remove("a.npy");
    write_npy(File::create("a.npy"), to_array(tensor));
    return read_npy("a.npy");
  }
};

TEST_F(RunnerNpy, ReadsEveryVersionAndAlignment) {
  for (const char version : {'\1', '\2', '\3'}) {
    for (const size_t alignment : {16, 64, 4096}) {
      EXPECT_TRUE(read(npy(dict("|u1", "(3,)"), "\0\1\2"s, version, alignment))
                      .equal(at::arange(3, at::kByte)));
    }
  }
}

TEST_F(RunnerNpy, ReadsEitherByteOrder) {
  EXPECT_EQ(read(npy(dict(">i4", "()"), "\1\2\3\4")).item<int32_t>(), 0x01020304);
  EXPECT_EQ(read(npy(dict("<i4", "()"), "\1\2\3\4")).item<int32_t>(), 0x04030201);
  EXPECT_EQ(read(npy(dict(">f2", "()"), "\x3e\0"s)).item<float>(), 1.5F);
  EXPECT_EQ(read(npy(dict(">c8", "()"), "\x3f\x80\0\0\xc0\0\0\0"s)).item<c10::complex<float>>(),
            c10::complex<float>(1, -2));
}

TEST_F(RunnerNpy, ReadsFortranOrderAsContiguous) {
  const at::Tensor array = read(npy(dict("|i1", "(2, 3)", "True"), "\0\3\1\4\2\5"s));
  EXPECT_TRUE(array.equal(at::arange(6, at::kChar).view({2, 3})));
  EXPECT_TRUE(array.is_contiguous());
  EXPECT_EQ(serving::describe_tensor(read(npy(dict("|i1", "()", "True"), "\1"))), "int8 ()");
  EXPECT_EQ(serving::describe_tensor(read(npy(dict(">f8", "(2, 0, 3)", "True"), ""))),
            "float64 (2, 0, 3)");
}

TEST_F(RunnerNpy, AnyNonZeroByteIsTrue) {
  EXPECT_TRUE(
      read(npy(dict("|b1", "(2,)"), "\0\xff"s)).view(at::kByte).equal(at::arange(2, at::kByte)));
}

TEST_F(RunnerNpy, ReadsAPipe) {
  const std::string bytes = npy(dict("|u1", "(3,)"), "\0\1\2"s);
  EXPECT_TRUE(read_from_pipe(bytes).equal(at::arange(3, at::kByte)));
  EXPECT_TRUE(error_of([&] {
                read_from_pipe(bytes.substr(0, bytes.size() - 1));
              }).ends_with("takes 3 bytes, but only 2 follow the header"));
}

TEST_F(RunnerNpy, NoticesACutAtEveryByte) {
  for (const char version : {'\1', '\2'}) {
    const std::string whole = npy(dict("<i2", "(2,)"), "abcd", version);
    for (size_t size = 1; size < whole.size(); ++size) {
      EXPECT_TRUE(read_error(whole.substr(0, size)).starts_with("a.npy: is cut off")) << size;
    }
  }
}

TEST_F(RunnerNpy, RefusesAbsurdSizesBeforeAllocating) {
  EXPECT_EQ(read_error(npy(dict("<f4", "(1000000000000000,)"), "ab")),
            "a.npy: is cut off: float32 (1000000000000000,) takes 4000000000000000 bytes, but only "
            "2 follow the header");
  for (const std::string shape :
       {"(4611686018427387904,)", "(4294967296, 4294967296)", "(0, 4294967296, 4294967296)"}) {
    EXPECT_EQ(read_error(npy(dict("<f4", shape), "")), "a.npy: shape " + shape + " is too large");
  }
  EXPECT_EQ(read_error("\x93NUMPY\2\0\xff\xff\xff\xff"s),
            "a.npy: malformed .npy header: it claims to be 4294967295 bytes long");
}

TEST_F(RunnerNpy, NamesTheFileAndTheCause) {
  EXPECT_EQ(read_error(""), "a.npy: is empty");
  EXPECT_EQ(read_error("1,2,3\n4,5,6\n"), "a.npy: is not a .npy file");
  EXPECT_TRUE(read_error("PK\3\4 and so on").starts_with("a.npy: is a zip archive (.npz"));
  EXPECT_EQ(read_error(npy(dict("<f4", "(0,)"), "", 4)), "a.npy: unknown .npy version 4.0");
  EXPECT_EQ(error_of([] { read_npy("b.npy"); }), "b.npy: No such file or directory");
  EXPECT_EQ(error_of([] { read_npy("."); }), ".: is a directory, not a file");
}

TEST_F(RunnerNpy, WritesAnyView) {
  const at::Tensor base = at::arange(24, at::kFloat).view({1, 2, 3, 4});
  const at::Tensor complex = base.mul(c10::complex<double>(1, 2));
  for (const at::Tensor& view :
       {base.transpose(1, 3), base.slice(3, 1, 4, 2), base.expand({3, 2, 3, 4}), base[0][1][2][3],
        base.slice(2, 0, 0), base.contiguous(at::MemoryFormat::ChannelsLast), complex.conj(),
        base._neg_view(), base.clone().requires_grad_()}) {
    EXPECT_TRUE(round_trip(view).equal(view)) << view.sizes();
  }
  EXPECT_TRUE(round_trip(base.to_sparse()).equal(base));
}

TEST_F(RunnerNpy, WidensTypesThatNumPyLacks) {
  const at::Tensor values = at::arange(4, at::kFloat);
  for (const c10::ScalarType dtype : {at::kBFloat16, at::kFloat8_e4m3fn, at::kFloat8_e5m2}) {
    const at::Tensor array = round_trip(values.to(dtype));
    EXPECT_EQ(array.scalar_type(), at::kFloat);
    EXPECT_TRUE(array.equal(values));
  }
  EXPECT_EQ(round_trip(values.to(at::kHalf)).scalar_type(), at::kHalf);
}

// Makes writes fail part-way, as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    ::getrlimit(RLIMIT_FSIZE, &original_);
    const rlimit limit{bytes, original_.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &limit);
  }

  ~FileSizeLimit() {
    ::setrlimit(RLIMIT_FSIZE, &original_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit original_{};
};

class RunnerOutput : public InScratchDirectory {
 protected:
  // Writes one array of each length.
  static void write(const fs::path& directory, const std::vector<int64_t>& lengths,
                    const std::vector<fs::path>& inputs = {}) {
    std::vector<at::Tensor> arrays;
    arrays.reserve(lengths.size());
    for (const int64_t length : lengths) {
      arrays.push_back(at::arange(length));
    }
    write_outputs(directory, arrays, inputs);
  }

  static std::string write_to_full_disk(const fs::path& directory) {
    const FileSizeLimit limit(4096);
    return error_of([&] { write(directory, {5, 10000}); });
  }
};

TEST_F(RunnerOutput, CreatesTheDirectoryAndLeavesOnlyResults) {
  write(fs::current_path() / "a/b/", {2, 3});
  EXPECT_EQ(listing("a/b"), (Names{"0.npy", "1.npy"}));
  EXPECT_TRUE(read_npy("a/b/1.npy").equal(at::arange(3)));
}

TEST_F(RunnerOutput, FollowsALinkToTheDirectory) {
  fs::create_directory("real");
  fs::create_directory_symlink("real", "link");
  write("link", {2});
  EXPECT_EQ(listing("real"), Names{"0.npy"});
}

TEST_F(RunnerOutput, RemovesItsOwnStaleResultsAndNothingElse) {
  write(".", {1, 1, 1, 1});
  put("4.npy", npy(dict("|u1", "()"), "x"));
  put("notes.txt", "mine");
  write(".", {7}, {"2.npy"});
  EXPECT_EQ(listing("."), (Names{"0.npy", "2.npy", "4.npy", "notes.txt"}));
  EXPECT_EQ(read_npy("0.npy").numel(), 7);
}

TEST_F(RunnerOutput, RemovesStaleResultsBeyondAGap) {
  write(".", {1, 1, 1, 1, 1, 1});
  fs::remove("2.npy");
  put("4.npy", "mine");
  fs::copy_file("3.npy", "03.npy");
  write(".", {7});
  EXPECT_EQ(listing("."), (Names{"0.npy", "03.npy", "4.npy"}));
}

TEST_F(RunnerOutput, KeepsResultsThatWereRenamed) {
  write(".", {1, 2, 3, 4});
  fs::rename("0.npy", "100.npy");
  fs::rename("2.npy", "1.npy");
  fs::copy_file("3.npy", "20240101123456.npy");
  write(".", {7});
  EXPECT_EQ(listing("."), (Names{"0.npy", "1.npy", "100.npy", "20240101123456.npy"}));
  EXPECT_EQ(read_npy("1.npy").numel(), 3);
}

TEST_F(RunnerOutput, RemovesResultsThatHoldNoIndexUpToTheFirstGap) {
  for (const char* name : {"0.npy", "1.npy", "2.npy", "4.npy"}) {
    write_npy(File::create(name), at::arange(1));
  }
  write(".", {7});
  EXPECT_EQ(listing("."), (Names{"0.npy", "4.npy"}));
}

TEST_F(RunnerOutput, RemovesADeadRunsFolderButNotALiveOnes) {
  put(StagingFolder(".").staged("0.npy"), "cut off");
  const StagingFolder live(".");
  put(live.staged("0.npy"), "under way");
  write(".", {7});
  EXPECT_EQ(listing("."), (Names{"0.npy", live.staged("0.npy").parent_path().filename()}));
  EXPECT_EQ(contents(live.staged("0.npy")), "under way");
}

TEST_F(RunnerOutput, KeepsDisplacedFilesUntilARunSucceeds) {
  const fs::path displaced = StagingFolder(".").displaced("0.npy");
  put(displaced, "the only copy");
  EXPECT_EQ(write_to_full_disk("."), "./1.npy: File too large");
  EXPECT_EQ(contents(displaced), "the only copy");
  write(".", {7});
  EXPECT_EQ(listing("."), Names{"0.npy"});
}

TEST_F(RunnerOutput, LeavesFoldersThatOnlyResembleItsOwn) {
  const std::vector<fs::path> files = {".sceneops-run-abcdef/notes.txt", ".sceneops-run-mine/0.npy",
                                       "linked/0.npy", ".sceneops-run-inputs/0.npy"};
  for (const fs::path& file : files) {
    fs::create_directory(file.parent_path());
    put(file, "mine");
  }
  fs::create_directory_symlink("linked", ".sceneops-run-linked");
  write(".", {7}, {files.back()});
  for (const fs::path& file : files) {
    EXPECT_EQ(listing(file.parent_path()), Names{file.filename()});
  }
}

TEST_F(RunnerOutput, ReplacesALinkRatherThanItsTarget) {
  put("target", "mine");
  fs::create_symlink("target", "0.npy");
  write(".", {2});
  EXPECT_EQ(contents("target"), "mine");
  EXPECT_EQ(read_npy("0.npy").numel(), 2);
}

TEST_F(RunnerOutput, NeverReplacesAnInput) {
  write("out", {1, 1});
  fs::create_symlink("out/1.npy", "alias.npy");
  EXPECT_TRUE(error_of([] {
                write("out", {2, 2}, {"alias.npy"});
              }).starts_with("out/1.npy: is an input"));
  EXPECT_EQ(listing("out"), (Names{"0.npy", "1.npy"}));
  EXPECT_EQ(read_npy("out/0.npy").numel(), 1);
}

TEST_F(RunnerOutput, AFailedWriteKeepsTheEarlierResults) {
  write("out", {1, 1, 1});
  EXPECT_EQ(write_to_full_disk("out"), "out/1.npy: File too large");
  EXPECT_EQ(listing("out"), (Names{"0.npy", "1.npy", "2.npy"}));
  EXPECT_EQ(read_npy("out/0.npy").numel(), 1);
}

TEST_F(RunnerOutput, AFailedWriteRemovesTheDirectoriesItCreated) {
  fs::create_directory("old");
  EXPECT_EQ(write_to_full_disk("old/new/out"), "old/new/out/1.npy: File too large");
  EXPECT_EQ(listing("old"), Names{});
}

TEST_F(RunnerOutput, RefusesWhatIsInTheWay) {
  put("file", "mine");
  EXPECT_EQ(error_of([] { write("file", {1}); }), "file: is not a directory");
  fs::create_directories("out/1.npy");
  EXPECT_EQ(error_of([] {
              write("out", {1, 1});
            }),
            "out/1.npy: is a directory, where a result should go");
  EXPECT_EQ(listing("out"), Names{"1.npy"});
}

TEST_F(RunnerOutput, ReportsAnUnwritableDirectory) {
  if (::geteuid() == 0) {
    GTEST_SKIP() << "permissions do not bind root";
  }
  fs::create_directory("out");
  fs::permissions("out", fs::perms::owner_read | fs::perms::owner_exec);
  EXPECT_EQ(error_of([] { write("out", {1}); }), "out: Permission denied");
}

}  // namespace
}  // namespace sceneops::runner
