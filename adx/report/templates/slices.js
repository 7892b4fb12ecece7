// The interactive slice viewer. It also runs on the markup that earlier releases stored in folds.
(async (figure) => {
  const sliders = [...figure.querySelectorAll("[type=range]")];
  const canvases = figure.querySelectorAll("canvas");
  const coordinateLabels = figure.querySelectorAll("output");
  const overlayCheckbox = figure.querySelector("[type=checkbox]");
  const shape = sliders.map((slider) => Number(slider.max) + 1);
  const [X, Y, Z] = shape;
  const sliceStacks = await Promise.all(
    [figure.dataset.brain, figure.dataset.overlay].map(
      (src) => new Promise((resolve) => {
        const image = Object.assign(new Image(), { src, onload: () => resolve(image) });
      }),
    ),
  );

  function drawSlice(axis) {
    const slider = sliders[axis], index = slider.valueAsNumber;
    const context = canvases[axis].getContext("2d");
    context.imageSmoothingEnabled = false;
    for (const stack of sliceStacks.slice(0, overlayCheckbox.checked ? 2 : 1)) {
      if (axis === 2) context.drawImage(stack, 0, (Z - 1 - index) * Y, X, Y, 0, 0, X, Y);
      for (let row = 0; axis < 2 && row < Z; row++) {
        if (axis === 1) context.drawImage(stack, 0, row * Y + Y - 1 - index, X, 1, 0, row, X, 1);
        else {
          context.setTransform(0, 1, -1, 0, Y, row); // Rotates a column so that anterior is right.
          context.drawImage(stack, index, row * Y, 1, Y, 0, 0, 1, Y);
        }
      }
    }
    const positionMm = Number(slider.dataset.origin) + index * slider.dataset.step;
    coordinateLabels[axis].value = `${"xyz"[axis]} = ${Math.round(positionMm)} mm`;
  }

  function selectSlice(axis, index) {
    sliders[axis].value = index;
    drawSlice(axis);
  }

  canvases.forEach((canvas, axis) => {
    const slider = sliders[axis];
    const [horizontal, vertical] = [0, 1, 2].filter((other) => other !== axis);
    Object.assign(canvas, { width: shape[horizontal], height: shape[vertical] });
    slider.addEventListener("input", () => drawSlice(axis));
    overlayCheckbox.addEventListener("change", () => drawSlice(axis));
    canvas.addEventListener("wheel", (event) => {
      const previousIndex = slider.valueAsNumber;
      if (!event.ctrlKey) selectSlice(axis, previousIndex - Math.sign(event.deltaY));
      // At the first or last slice, the page scrolls instead.
      if (slider.valueAsNumber !== previousIndex) event.preventDefault();
    }, { passive: false });
    canvas.addEventListener("click", (event) => {
      selectSlice(horizontal, Math.floor(shape[horizontal] * event.offsetX / canvas.clientWidth));
      selectSlice(vertical, Math.floor(shape[vertical] * (1 - event.offsetY / canvas.clientHeight)));
      slider.focus({ preventScroll: true });
    });
    drawSlice(axis);
  });
})(document.currentScript.parentElement);
