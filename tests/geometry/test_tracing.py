"""The operations that networks call, under torch's transforms and tracers."""

import pytest
import torch
from torch.testing import assert_close

from course_lib import geometry


class Operations(torch.nn.Module):
    def forward(self, points):
        centres = geometry.gather(points, geometry.farthest_point_sample(points, 3, "outermost"))
        ball = geometry.ball_query(points, centres, 0.5, 4)
        results = [
            geometry.knn(points, 3).distances,
            geometry.farthest_point_sample(points, 2),
            geometry.group(points, centres, ball.indices),
            geometry.voxelise(geometry.normalise(points), 2),
            geometry.pca_frame(points),
            geometry.chamfer_distance(points, centres)[:, None],
            geometry.sinkhorn(points, 0.5, iterations=2, tolerance=None).plan,
        ]
        return torch.cat([result.flatten(1) for result in results], dim=1)


@pytest.mark.slow
def test_vmap_and_derivatives_agree_with_eager_execution():
    module, points = Operations(), torch.rand(2, 9, 3, dtype=torch.float64)
    assert_close(torch.vmap(module)(points[:, None])[:, 0], module(points))
    expected = torch.autograd.functional.jacobian(module, points[:1])
    for transform in (torch.func.jacrev, torch.func.jacfwd):
        assert_close(transform(module)(points[:1]), expected)
    assert torch.func.hessian(lambda x: module(x).sum())(points[:1]).isfinite().all()


@pytest.mark.slow
def test_export_and_compile_capture_one_graph():
    module, (example, points) = Operations(), torch.rand(2, 4, 9, 3)
    dynamic_batch = [{0: torch.export.Dim.DYNAMIC}]
    exported = torch.export.export(module, (example[:2],), dynamic_shapes=dynamic_batch)
    assert_close(exported.module()(points), module(points))
    assert_close(torch.compile(module, fullgraph=True, backend="aot_eager")(points), module(points))
