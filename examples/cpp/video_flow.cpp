// Writes the optical flow between a video's consecutive frames, as Middlebury .flo files.

#include <ATen/ops/from_blob.h>
#include <sceneops/predictor.h>

#include <fstream>
#include <iostream>
#include <opencv2/videoio.hpp>

// `flow` is (2, H, W). The file has a tag, the width, the height, and then each pixel's (u, v).
static void write_flo(const std::filesystem::path& path, const at::Tensor& flow) {
  const at::Tensor pixels = flow.permute({1, 2, 0}).contiguous().to(at::kCPU, at::kFloat);
  const int32_t size[] = {static_cast<int32_t>(flow.size(2)), static_cast<int32_t>(flow.size(1))};
  std::ofstream file(path, std::ios::binary);
  file.write("PIEH", 4).write(reinterpret_cast<const char*>(size), sizeof size);
  file.write(static_cast<const char*>(pixels.data_ptr()), pixels.nbytes()).flush();
  if (!file) throw std::runtime_error("cannot write " + path.string());
}

int main(int argc, char** argv) try {
  if (argc != 4 && argc != 5) {
    std::cerr << "usage: " << argv[0] << " MODEL VIDEO OUTPUT_FOLDER [cpu|cuda]\n";
    return 2;
  }
  const sceneops::Predictor predictor(argv[1], c10::Device(argc == 5 ? argv[4] : "cpu"));
  cv::VideoCapture video(argv[2]);
  if (!video.isOpened()) throw std::runtime_error(std::string("cannot read ") + argv[2]);
  const std::filesystem::path folder = argv[3];
  std::filesystem::create_directories(folder);

  at::Tensor previous;
  int count = 0;
  for (cv::Mat bgr; video.read(bgr);) {
    // (1, H, W, 3) RGB. The flip also copies the pixels, which the next read overwrites.
    const at::Tensor frame = at::from_blob(bgr.data, {1, bgr.rows, bgr.cols, 3}, at::kByte).flip(3);
    if (previous.defined()) {
      const at::Tensor flow = predictor.run({previous, frame})[0];
      write_flo(folder / cv::format("%06d.flo", count++), flow[0]);
    }
    previous = frame;
  }
  std::cout << "wrote " << count << " flow fields to " << folder.string() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
