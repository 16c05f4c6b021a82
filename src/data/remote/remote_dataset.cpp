#include "data/remote/remote_dataset.hpp"

#include "core/error.hpp"
#include "data/remote/streamed_index.hpp"
#include "data/sources/forwarding_source.hpp"
#include "data/sources/records/record_source.hpp"
#include "data/sources/tables/containers/parquet.hpp"

namespace headrace::remote {
namespace {

namespace fs = std::filesystem;

// Keeps the downloaded files in the cache, and names the samples by their URLs.
class RemoteSource : public ForwardingSource {
 public:
  RemoteSource(SourcePtr parent, std::shared_ptr<const Listing> listing)
      : ForwardingSource(std::move(parent)), listing_(std::move(listing)) {}

  std::string get_sample_name(int64_t index) const override {
    return listing_->restore_urls(parent().get_sample_name(index));
  }
  std::string get_output_name(int64_t index) const override {
    return listing_->restore_urls(parent().get_output_name(index));
  }
  Sample read_sample(int64_t index, Buffer& buffer) const override try {
    return parent().read_sample(index, buffer);
  } catch (const InputError& error) {
    throw InputError(listing_->restore_urls(error.what()));
  }

  // A resumed run keeps its order, whatever the cache limit is then.
  ConfigNode get_inferred_options() const override {
    ConfigNode options = parent().get_inferred_options();
    if (const std::optional<ShardLayout> layout = get_shard_layout())
      options["shards_per_block"] = ConfigNode::make_scalar(std::to_string(layout->shards_per_block));
    return options;
  }

 private:
  std::shared_ptr<const Listing> listing_;
};

SourcePtr open_listed_files(Listing& listing, const SourceOptions& options,
                            SourcePtr (*open_local_path)(const fs::path&, const SourceOptions&)) {
  const fs::path& path = listing.get_local_path();
  const bool is_parquet = tables::probe_parquet(path, options);
  const bool has_records = !is_parquet && records::is_sharded_dataset(path);
  if (!is_parquet && !has_records && !fs::is_regular_file(path)) {
    fail_input(
        "{} has no tar, TFRecord or Parquet files; pass the URL of such files or of a pack, which `headrace "
        "pack` writes",
        path.string());
  }
  records::ShardSet shard_set =
      is_parquet ? tables::find_parquet_files(path, options) : records::find_shards(path, options.split);
  uint64_t download_bytes = 0;
  uint64_t cached_bytes = 0;
  for (const fs::path& file : shard_set.files) {
    download_bytes += listing.get_file(file).size_bytes;
    cached_bytes += estimate_cached_bytes(listing.get_file(file));
  }
  const bool fits_in_cache = cached_bytes <= get_cache_limit();
  if (!fits_in_cache && !has_records) {
    fail_input(
        "{} needs {} of cache, but the limit is {}; raise HEADRACE_CACHE_GB, or use tar or TFRecord shards, "
        "which are streamed",
        path.string(), format_byte_count(cached_bytes), format_byte_count(get_cache_limit()));
  }
  if (has_records) listing.download_metadata_files(shard_set.files.front().parent_path());
  if (!fits_in_cache) {
    records::ShardIndex index = index_streamed_shards(listing, shard_set.files, options);
    return records::make_shard_source(path, std::move(shard_set), std::move(index), options);
  }
  listing.download_files(shard_set.files, cached_bytes - download_bytes);
  return open_local_path(path, options);
}

}  // namespace

SourcePtr open_remote_dataset(const std::string& url, const SourceOptions& options,
                              SourcePtr (*open_local_path)(const fs::path&, const SourceOptions&)) {
  const auto listing = std::make_shared<Listing>(url);
  try {
    SourcePtr source = open_listed_files(*listing, options, open_local_path);
    listing->release_client();
    return std::make_shared<RemoteSource>(std::move(source), listing);
  } catch (const InputError& error) {
    throw InputError(listing->restore_urls(error.what()));
  }
}

}  // namespace headrace::remote
