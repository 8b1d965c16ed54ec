// One tile of a matrix product: rows of `a` are broadcast against panels of the columns of `b`.
#pragma once

#include "matmul/job.hpp"
#include "shared/pack.hpp"

namespace fmha::cpu::FMHA_VARIANT {

class TiledMatmul {
 public:
  TiledMatmul(const MatmulJob& job, Arena& arena)
      : job_(job),
        depth_(job.tile.depth / kPerOperand),
        pitch_(pitch_for(depth_)),
        addresses_(arena.take<const char*>(greater(job.tile.rows, job.tile.depth))),
        turning_(arena.take(kLanes * pitch_)),
        staging_(arena.take(job.m.a.stride[0] == 1 ? depth_ * pitch_for(job.tile.rows) : 0)),
        a_(arena.take(job.tile.rows * pitch_)),
        b_(arena.take(kPanel * depth_)),
        sums_(arena.take(job.tile.columns * job.tile.rows)) {}

  void run(const MatmulTask& task) {
    [[maybe_unused]] const ProductScope scope;
    const fmha_matmul& m = job_.m;
    const Part rows = part_of(m.out.shape[0], task.first_row, job_.tile.rows);
    const Part columns = part_of(m.out.shape[1], task.first_column, job_.tile.columns);
    const int64_t begin = task.first_term, end = task.end_term;
    const int height = int(round_up(rows.count, kRowStep));

    for (int64_t first = begin; first < greater<int64_t>(end, 1); first += job_.tile.depth) {
      if (first > begin && job_.call->interrupted(job_.call)) return;
      const Part terms = part_of(end, first, job_.tile.depth);
      const Part next = part_of(end, first + terms.count, job_.tile.depth);
      Product product = pack_a(rows, terms);
      product.b = b_;
      product.rows = height;
      product.depth = product.run = operands_for(terms.count);
      product.keep = first > begin ? kKeepAll.lanes : nullptr;
      lookahead_.for_block.clear();
      fetch_part(lookahead_.for_block, m.b, next, columns);

      lookahead_.for_block.spread_over(height / kTileRows * int(ceil_div(columns.count, kPanel)));
      for (int column = 0; column < columns.count; column += kPanel) {
        const Part panel{columns.first + column, lesser(kPanel, columns.count - column)};
        product.c = sums_ + (end - begin > job_.tile.depth ? column * height : 0);
        product.vectors = int(ceil_div(panel.count, kLanes));
        if (terms.count > 0) {
          pack_b(terms, panel);
          multiply(product, lookahead_);
        } else {
          std::memset(product.c, 0, height * kPanel * sizeof(Real));
        }
        if (next.count == 0) write(task.out, product.c, rows, panel);
      }
    }
  }

 private:
  // A stretch of one axis.
  struct Part {
    int64_t first;
    int count;
  };

  static Part part_of(int64_t size, int64_t first, int most) {
    return {first, int(lesser<int64_t>(most, size - first))};
  }

  static void fetch_part(FetchQueue& queue, const fmha_tensor& t, Part rows, Part columns) {
    if (rows.count == 0 || columns.count == 0) return;
    const char* first = address_of(t, rows.first, columns.first);
    const int size = element_size(t.dtype);
    if (t.stride[1] == 1) {
      queue.add(first, t.stride[0] * size, rows.count, columns.count * size);
    } else if (t.stride[0] == 1) {
      queue.add(first, t.stride[1] * size, columns.count, rows.count * size);
    }
  }

  // The addresses of `count` steps along an axis, then nulls up to a multiple of `multiple`.
  const char* const* walk(const fmha_tensor& t, int axis, const char* first, int count,
                          int multiple) {
    const int64_t pitch = t.stride[axis] * element_size(t.dtype);
    const char** const addresses = addresses_;
    for (int i = 0; i < count; ++i) addresses[i] = first + i * pitch;
    for (int i = count; i < round_up(count, multiple); ++i) addresses[i] = nullptr;
    return addresses;
  }

  // Returns a product with only its `a` side filled in.
  Product pack_a(Part rows, Part terms) {
    const fmha_tensor& a = job_.m.a;
    const char* first = address_of(a, rows.first, terms.first);
    const RowFormat format{a.dtype, terms.count, a.stride[1]};
    Product product{};
    const auto from = [&](const void* operands, int64_t pitch, int64_t step) {
      product.a = static_cast<const Real*>(operands), product.a_pitch = pitch,
      product.a_step = step;
      return product;
    };
    if (!kHasMatrixUnit && holds_operands(format) && a.stride[0] % kPerOperand == 0) {
      return from(first, a.stride[0] / kPerOperand, 1);
    }
    if (a.stride[0] != 1) {
      read_operand_rows(format, walk(a, 0, first, rows.count, kRowStep),
                        int(round_up(rows.count, kRowStep)), a_, pitch_);
      return from(a_, pitch_, 1);
    }
    const int pitch = pitch_for(rows.count), count = int(round_up(terms.count, kDepthStep));
    read_operands_across({a.dtype, rows.count, 1}, walk(a, 1, first, terms.count, kDepthStep),
                         count, staging_, pitch);
    if (!kHasMatrixUnit) return from(staging_, 1, pitch);
    transpose_block(staging_, pitch, count / kPerOperand, rows.count, a_, pitch_);
    return from(a_, pitch_, 1);
  }

  void pack_b(Part terms, Part columns) {
    const fmha_tensor& b = job_.m.b;
    if (b.stride[0] != 1) {
      const char* first = address_of(b, terms.first, columns.first);
      return read_operands_across({b.dtype, columns.count, b.stride[1]},
                                  walk(b, 0, first, terms.count, kDepthStep),
                                  int(round_up(terms.count, kDepthStep)), b_, kPanel);
    }
    for (int lane = 0; lane < columns.count; lane += kLanes) {
      const char* sources[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        sources[i] =
            address_of(b, terms.first, columns.first + lesser(lane + i, columns.count - 1));
      }
      pack_lanes({b.dtype, terms.count, 1}, sources, turning_, b_ + lane);
    }
  }

  static void write(const fmha_tensor& out, const Real* sums, Part rows, Part columns) {
    char* row = address_of(out, rows.first, columns.first);
    const int64_t pitch = out.stride[0] * element_size(out.dtype);
    for (int i = 0; i < rows.count; ++i, row += pitch, sums += kPanel) {
      write_row({out.dtype, columns.count, out.stride[1]}, row, sums, 1);
    }
  }

  const MatmulJob& job_;
  const int depth_, pitch_;
  const char** const addresses_;
  Real *const turning_, *const staging_, *const a_, *const b_, *const sums_;
  Lookahead lookahead_;
};

}  // namespace fmha::cpu::FMHA_VARIANT
