#include "data/external/external_source.hpp"
#include "data/fake_responder.hpp"

namespace headrace::testing {
namespace {

TEST(RequestQueue, ExternalSourceAndTransformMatchBuiltInOnes) {
  const TemporaryDirectory directory;
  const SourcePtr builtin_source = write_photos(directory, 23);
  const FakeResponder source_responder([&](const RequestQueue::Request& request) {
    const std::string bytes = read_file(builtin_source->get_sample_name(request.index));
    return OwnedSample{.image = {{bytes.begin(), bytes.end()}},
                       .targets = {.label = builtin_source->get_label(request.index)}};
  });
  const SourcePtr external_source = make_external_source({.sample_count = builtin_source->size(),
                                                          .fields = builtin_source->get_target_fields(),
                                                          .class_names = builtin_source->get_class_names()},
                                                         source_responder.queue);
  const LoaderOptions shuffled_options{.sampler = {.batch_size = 6, .shuffle = true}, .thread_count = 3};
  EXPECT_EQ(collect_two_epochs(external_source, make_all_stage_views(), shuffled_options),
            collect_two_epochs(builtin_source, make_all_stage_views(), shuffled_options));
  const FakeResponder transform_responder(invert_image);
  const auto make_invert_views = [](const std::string& invert_transform) {
    return parse_test_views(fmt::format(
        "[[{{name: RandomCrop, size: 20}}, {0}], [{0}, {{name: CenterCrop, size: 9}}]]", invert_transform));
  };
  for (const int64_t cache_bytes : {0, 1 << 18}) {
    const LoaderOptions options{.sampler = {.batch_size = 5, .shuffle = true},
                                .thread_count = 4,
                                .cache_bytes = cache_bytes,
                                .dtype = DType::uint8};
    EXPECT_EQ(collect_two_epochs(external_source, make_invert_views(transform_responder.get_transform_yaml()),
                                 options),
              collect_two_epochs(builtin_source, make_invert_views("{name: RandomInvert, p: 1}"), options));
  }
}

TEST(RequestQueue, LoaderShutsDownWithPendingRequestsAndFailsAfterClose) {
  const auto queue = std::make_shared<RequestQueue>();
  const SourcePtr source = make_external_source({.sample_count = 9}, queue);
  EXPECT_FALSE(Loader(source, {{}}, {.thread_count = 3}).try_get_batch({}, std::chrono::milliseconds(20)));
  EXPECT_TRUE(queue->pop_requests(100).empty());
  queue->close();
  EXPECT_THROW(Loader(source, {{}}, {.thread_count = 3}).get_batch({}), Error);
}

}  // namespace
}  // namespace headrace::testing
